// Finds the library as a loader does, and adds to a host pointer's words for some rounds: `client.exe [ROUNDS]`.

#define CL_TARGET_OPENCL_VERSION 300
#include <windows.h>

#include <CL/cl_icd.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))

enum { COUNT = 1 << 16 };

static const char *source = "#include <main.h>\n"
                            "#include \"C:\\start.h\"\n"
                            "kernel void add(global uint *p) { p[get_global_id(0)] += STEP; }\n"
                            "kernel void print(long x) { printf(\"%ld\\n\", x << START); }\n";

static cl_platform_id find_platform(void) {
    HKEY vendors;
    char path[MAX_PATH];
    DWORD length = sizeof path;
    REQUIRE(!RegOpenKeyA(HKEY_LOCAL_MACHINE, "SOFTWARE\\Khronos\\OpenCL\\Vendors", &vendors));
    REQUIRE(!RegEnumValueA(vendors, 0, path, &length, NULL, NULL, NULL, NULL));
    HMODULE library = LoadLibraryA(path);
    REQUIRE(library);
    cl_platform_id platform;
    clIcdGetPlatformIDsKHR_fn list = (void *)GetProcAddress(library, "clIcdGetPlatformIDsKHR");
    REQUIRE(list && !list(1, &platform, NULL));
    // The library must stay all the same.
    FreeLibrary(library);
    return platform;
}

int main(int count, char **arguments) {
    cl_uint rounds = count > 1 ? atoi(arguments[1]) : 300;
    cl_platform_id platform = find_platform();
    cl_icd_dispatch *cl = *(cl_icd_dispatch **)platform;
    cl_device_id device;
    REQUIRE(!cl->clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL));
    cl_context context = cl->clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = cl->clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = cl->clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    REQUIRE(!cl->clBuildProgram(program, 0, NULL, "-I \"C:\\my kernels\"", NULL, NULL));
    cl_kernel add = cl->clCreateKernel(program, "add", NULL), print = cl->clCreateKernel(program, "print", NULL);

    puts("before");
    REQUIRE(!cl->clSetKernelArg(print, 0, sizeof(cl_long), &(cl_long){1 << 27}));
    REQUIRE(!cl->clEnqueueTask(queue, print, 0, NULL, NULL) && !cl->clFinish(queue));
    puts("after");

    static cl_uint words[COUNT];
    cl_mem buffer = cl->clCreateBuffer(context, CL_MEM_USE_HOST_PTR, sizeof words, words, NULL);
    REQUIRE(!cl->clSetKernelArg(add, 0, sizeof buffer, &buffer));
    for (cl_uint round = 0; round < rounds; round++) {
        words[round * 101]++;
        REQUIRE(!cl->clEnqueueNDRangeKernel(queue, add, 1, NULL, &(size_t){COUNT}, NULL, 0, NULL, NULL));
        REQUIRE(!cl->clFinish(queue));
        Sleep(10);
    }
    for (cl_uint i = 0; i < COUNT; i++) REQUIRE(words[i] == 3 * rounds + (i % 101 == 0 && i / 101 < rounds));
    puts("right");
}
