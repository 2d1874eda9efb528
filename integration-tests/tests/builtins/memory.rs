//! Vector loads and stores, and asynchronous copies.

use ferricl_integration_tests::Cl;

use crate::kernel;

#[test]
fn vectors_are_packed_and_need_no_alignment() {
    let source = "kernel void run(constant short *in, global short *out) {
        size_t i = get_global_id(0);
        vstore3(vload3(i, in + 1).zyx, i, out + 1);
    }";
    let cl = Cl::new();
    let (input, out) = (cl.buffer(&Vec::from_iter(0..101_i16)), cl.buffer(&[-1_i16; 101]));
    cl.run(&kernel(&cl, source), &[input.arg(), out.arg()], &[33], &[]);
    let reversed = (0..33).flat_map(|i| [3 * i + 3, 3 * i + 2, 3 * i + 1]);
    assert_eq!(cl.read(&out), Vec::from_iter([-1].into_iter().chain(reversed).chain([-1])));
}

#[test]
fn aligned_halves_in_threes_take_the_room_of_four() {
    let source = "kernel void run(global half *data) { vstorea_half3(vloada_half3(0, data) * 2, 1, data); }";
    let cl = Cl::new();
    let data = cl.buffer(&[0x3c00_u16, 0x4000, 0x4400, 7, 7, 7, 7, 7]);
    cl.run(&kernel(&cl, source), &[data.arg()], &[1], &[]);
    assert_eq!(cl.read(&data)[3..], [7, 0x4000, 0x4400, 0x4800, 7]);
}

#[test]
fn a_group_gathers_into_local_memory_and_copies_back() {
    let source = "kernel void run(global const int2 *in, global int2 *out) {
        local int2 tile[10];
        size_t first = get_group_id(0) * 10;
        event_t event = async_work_group_strided_copy(tile, in + 3 * first, 10, 3, 0);
        wait_group_events(1, &event);
        tile[get_local_id(0) * 2 + get_local_id(1)].y *= -1;
        barrier(CLK_LOCAL_MEM_FENCE);
        event = async_work_group_copy(out + first, tile, 10, 0);
        wait_group_events(1, &event);
    }";
    let cl = Cl::new();
    let (input, out) = (cl.buffer(&Vec::from_iter((0..120).map(|i| [i, i]))), cl.blank::<[i32; 2]>(40));
    cl.run(&kernel(&cl, source), &[input.arg(), out.arg()], &[20, 2], &[5, 2]);
    assert_eq!(cl.read(&out), Vec::from_iter((0..40).map(|i| [3 * i, -3 * i])));
}
