// Linked against a CPU's driver, this makes that driver's device pass for a GPU with sub-groups of its own kind.

#include <stdlib.h>

#include "disguise.h"

static cl_int device_info(cl_device_id device, cl_device_info name, size_t size, void *value, size_t *size_ret) {
    // The sandbox lets only a CPU's driver run the linker.
    int is_building = !strncmp(getenv("FERRICL_OPENCL_ROLE"), "build", 5);
    if (name == CL_DEVICE_TYPE && !is_building) return answer(&(cl_device_type){CL_DEVICE_TYPE_GPU}, 8, value, size_ret);
    if (name == CL_DEVICE_MAX_NUM_SUB_GROUPS) return answer(&(cl_uint){99}, 4, value, size_ret);
    return real.clGetDeviceInfo(device, name, size, value, size_ret);
}

// A sub-group is the largest of 16, 4 and 1 that divides a row.
static cl_int sub_group_info(cl_kernel kernel, cl_device_id device, cl_kernel_sub_group_info name, size_t input_size,
                             const void *input, size_t size, void *value, size_t *size_ret) {
    size_t sizes[3] = {1, 1, 1};
    if (input) memcpy(sizes, input, input_size);
    size_t width = sizes[0] % 16 == 0 ? 16 : sizes[0] % 4 == 0 ? 4 : 1, result[3] = {99, 1, 1};
    if (name == CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE) result[0] = width;
    if (name == CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE) result[0] = sizes[0] / width * sizes[1] * sizes[2];
    if (name == CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT) result[0] = 16 * sizes[0];
    return answer(result, size, value, size_ret);
}

__attribute__((constructor)) static void disguise(void) {
    cl_icd_dispatch *table = open_table();
    table->clGetDeviceInfo = device_info;
    table->clGetKernelSubGroupInfo = sub_group_info;
}
