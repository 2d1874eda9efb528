//! Images and samplers, as the host sees them.

use std::ptr::null;

use ferricl_integration_tests::Cl;
use opencl_sys as cl;

use crate::calls::{NULL, Object, buffer, contents, kernel, launch, noise, set_argument, source, sub_buffer, target};

const RGBA8: cl::cl_image_format =
    cl::cl_image_format { image_channel_order: cl::CL_RGBA, image_channel_data_type: cl::CL_UNORM_INT8 };

fn shape(image_type: u32, [image_width, second, third]: [usize; 3]) -> cl::cl_image_desc {
    cl::cl_image_desc {
        image_type,
        image_width,
        image_height: second,
        image_depth: third,
        image_array_size: if image_type == cl::CL_MEM_OBJECT_IMAGE1D_ARRAY { second } else { third },
        image_row_pitch: 0,
        image_slice_pitch: 0,
        num_mip_levels: 0,
        num_samples: 0,
        buffer: NULL,
    }
}

fn image(cl: &Cl, flags: u64, shape: &cl::cl_image_desc, host: Object) -> Result<Object, i32> {
    create!(clCreateImage(cl.context.get(), flags, &RGBA8, shape, host))
}

fn pixels(cl: &Cl, image: Object, origin: [usize; 3], size: [usize; 3]) -> Result<Vec<u8>, i32> {
    let mut bytes = vec![0; 4 * size.iter().product::<usize>()];
    let (queue, host) = (cl.queue.get(), target(&mut *bytes));
    enqueue!(clEnqueueReadImage(queue, image, cl::CL_TRUE, origin.as_ptr(), size.as_ptr(), 0, 0, host)).map(|_| bytes)
}

#[test]
fn every_type_of_image_is_made_from_padded_rows() {
    let (cl, host) = (Cl::new(), noise(1024));
    for (image_type, size, slice_pitch, steps) in [
        (cl::CL_MEM_OBJECT_IMAGE1D, [3, 1, 1], 0, [0, 0]),
        (cl::CL_MEM_OBJECT_IMAGE1D_ARRAY, [3, 2, 1], 32, [32, 0]),
        (cl::CL_MEM_OBJECT_IMAGE2D, [3, 2, 1], 0, [16, 0]),
        (cl::CL_MEM_OBJECT_IMAGE2D_ARRAY, [3, 2, 4], 48, [16, 48]),
        (cl::CL_MEM_OBJECT_IMAGE3D, [3, 2, 4], 64, [16, 64]),
    ] {
        let padded =
            cl::cl_image_desc { image_row_pitch: 16, image_slice_pitch: slice_pitch, ..shape(image_type, size) };
        let rows = (0..size[2]).flat_map(|z| (0..size[1]).map(move |y| y * steps[0] + z * steps[1]));
        let expected: Vec<u8> = rows.flat_map(|start| host[start..start + 12].to_vec()).collect();
        for flags in [cl::CL_MEM_COPY_HOST_PTR, cl::CL_MEM_USE_HOST_PTR] {
            let image = image(&cl, flags, &padded, source(&*host)).unwrap();
            assert_eq!(query!(clGetImageInfo(image, cl::CL_IMAGE_SLICE_PITCH)).value::<usize>(), slice_pitch);
            assert_eq!(pixels(&cl, image, [0; 3], size).unwrap(), expected, "{image_type:#x}");
            assert_eq!(pixels(&cl, image, [0, 0, 1], size), Err(cl::CL_INVALID_VALUE));
        }
    }
}

#[test]
fn bad_images_are_refused() {
    let (cl, plane) = (Cl::new(), shape(cl::CL_MEM_OBJECT_IMAGE2D, [4, 4, 1]));
    for (shape, error) in [
        (cl::cl_image_desc { image_type: 0, ..plane }, cl::CL_INVALID_IMAGE_DESCRIPTOR),
        (cl::cl_image_desc { image_row_pitch: 16, ..plane }, cl::CL_INVALID_IMAGE_DESCRIPTOR),
        (cl::cl_image_desc { image_height: 1 << 24, ..plane }, cl::CL_INVALID_IMAGE_SIZE),
        (cl::cl_image_desc { image_width: usize::MAX, ..plane }, cl::CL_INVALID_IMAGE_SIZE),
    ] {
        assert_eq!(image(&cl, 0, &shape, NULL), Err(error));
    }
    let format = cl::cl_image_format { image_channel_data_type: cl::CL_UNORM_SHORT_565, ..RGBA8 };
    let made = create!(clCreateImage(cl.context.get(), 0, &format, &plane, NULL));
    assert_eq!(made, Err(cl::CL_INVALID_IMAGE_FORMAT_DESCRIPTOR));
}

#[test]
fn pixels_are_filled_copied_and_mapped() {
    let cl = Cl::new();
    let (queue, corner, one) = (cl.queue.get(), [1, 1, 0], [1, 1, 1]);
    let [first, second] = [(); 2].map(|()| image(&cl, 0, &shape(cl::CL_MEM_OBJECT_IMAGE2D, [2, 2, 1]), NULL).unwrap());
    let (origin, whole, bytes) = ([0; 3], [2, 2, 1], buffer(cl.context.get(), 0, &[0; 16]));
    enqueue!(clEnqueueFillImage(queue, first, source(&[1.0_f32, 0.5, 0.0, 2.0]), origin.as_ptr(), one.as_ptr()))
        .unwrap();
    enqueue!(clEnqueueCopyImage(queue, first, second, origin.as_ptr(), corner.as_ptr(), one.as_ptr())).unwrap();

    let (mut pitch, none, both) = (0, NULL.cast(), cl::CL_MAP_READ | cl::CL_MAP_WRITE);
    let (start, size) = (origin.as_ptr(), whole.as_ptr());
    let mapped =
        create!(clEnqueueMapImage(queue, second, 1, both, start, size, &raw mut pitch, none, 0, null(), NULL.cast()));
    let mapped = mapped.unwrap();
    // SAFETY: both pixels are in the mapped region.
    unsafe { mapped.cast::<[u8; 4]>().write(mapped.byte_add(pitch + 4).cast::<[u8; 4]>().read()) };
    enqueue!(clEnqueueUnmapMemObject(queue, second, mapped)).unwrap();
    enqueue!(clEnqueueCopyImageToBuffer(queue, second, bytes, start, size, 0)).unwrap();
    assert_eq!(contents(queue, bytes), [[255, 128, 0, 255], [0; 4], [0; 4], [255, 128, 0, 255]].concat());
}

#[test]
fn an_image_of_a_buffer_shares_its_bytes() {
    let cl = Cl::new();
    let bytes = buffer(cl.context.get(), 0, &[0; 8]);
    let line = |width| cl::cl_image_desc { buffer: bytes, ..shape(cl::CL_MEM_OBJECT_IMAGE1D_BUFFER, [width, 1, 1]) };
    assert_eq!(image(&cl, 0, &line(3), NULL), Err(cl::CL_INVALID_IMAGE_SIZE));
    let view = image(&cl, 0, &line(2), NULL).unwrap();
    enqueue!(clEnqueueFillBuffer(cl.queue.get(), bytes, source(&7_u8), 1, 4, 4)).unwrap();
    assert_eq!(pixels(&cl, view, [1, 0, 0], [1; 3]).unwrap(), [7; 4]);
    assert_eq!(query!(clGetImageInfo(view, cl::CL_IMAGE_BUFFER)).object(), bytes);
}

#[test]
fn a_kernel_writes_a_buffers_padded_rows_through_a_2d_image() {
    let cl = Cl::new();
    let start = cl.sub_buffer_alignment();
    let (context, bytes) = (cl.context.get(), buffer(cl.context.get(), 0, &vec![9; start + 24]));
    let plane = |buffer, image_row_pitch| cl::cl_image_desc {
        buffer,
        image_row_pitch,
        ..shape(cl::CL_MEM_OBJECT_IMAGE2D, [2, 2, 1])
    };
    let rows = sub_buffer(bytes, 0, start, 24).unwrap();
    assert_eq!(image(&cl, 0, &plane(rows, 16), NULL), Err(cl::CL_INVALID_IMAGE_SIZE));
    let view = image(&cl, 0, &plane(rows, 12), NULL).unwrap();
    let view_of_view = image(&cl, 0, &plane(view, 12), NULL).unwrap();
    let paint = kernel(context, "kernel void k(write_only image2d_t image) { write_imagef(image, (int2)(0, 1), 1); }");
    set_argument(paint, 0, &view_of_view);
    launch(cl.queue.get(), paint, 1, &[]).unwrap();
    assert_eq!(contents(cl.queue.get(), rows), [[9; 4], [9; 4], [9; 4], [255; 4], [9; 4], [9; 4]].concat());
    assert_eq!(pixels(&cl, view, [0, 1, 0], [2, 1, 1]).unwrap(), [[255; 4], [9; 4]].concat());
}

#[test]
fn a_kernel_reads_through_the_sampler_that_it_is_given() {
    let cl = Cl::new();
    let (context, row) = (cl.context.get(), [[0_u8; 4], [255; 4]]);
    let plane =
        image(&cl, cl::CL_MEM_COPY_HOST_PTR, &shape(cl::CL_MEM_OBJECT_IMAGE2D, [2, 1, 1]), source(&row)).unwrap();
    let text = "kernel void k(read_only image2d_t image, sampler_t sampler, global uchar *red) {
        *red = 100 * read_imagef(image, sampler, (float2)(1.25f, 0.5f)).x;
    }";
    let (sample, red) = (kernel(context, text), buffer(context, 0, &[9]));
    let line = image(&cl, 0, &shape(cl::CL_MEM_OBJECT_IMAGE1D, [2, 1, 1]), NULL).unwrap();
    assert_eq!([red, line].map(|wrong| set_argument(sample, 0, &wrong)), [cl::CL_INVALID_MEM_OBJECT; 2]);
    assert_eq!([set_argument(sample, 0, &plane), set_argument(sample, 2, &red)], [0; 2]);
    for (addressing, expected) in [(cl::CL_ADDRESS_CLAMP_TO_EDGE, 100), (cl::CL_ADDRESS_REPEAT, 0)] {
        let sampler = create!(clCreateSampler(context, cl::CL_TRUE, addressing, cl::CL_FILTER_NEAREST)).unwrap();
        assert_eq!(query!(clGetSamplerInfo(sampler, cl::CL_SAMPLER_ADDRESSING_MODE)).value::<u32>(), addressing);
        assert_eq!(set_argument(sample, 1, &sampler), 0);
        launch(cl.queue.get(), sample, 1, &[]).unwrap();
        assert_eq!(contents(cl.queue.get(), red), [expected]);
    }
    assert_eq!(create!(clCreateSampler(context, cl::CL_TRUE, 0, cl::CL_FILTER_NEAREST)), Err(cl::CL_INVALID_VALUE));
}
