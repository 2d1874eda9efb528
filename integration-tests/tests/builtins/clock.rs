//! `cl_khr_kernel_clock`.

use ferricl_integration_tests::Cl;

#[test]
fn every_clock_moves_forward_in_every_item() {
    let source = "ulong whole(uint2 time) { return upsample(time.hi, time.lo); }
        kernel void run(global ulong *out) {
            out += 5 * get_global_id(0);
            ulong start = out[0] = clock_read_device();
            if (get_global_id(0) % 3) while (clock_read_sub_group() < start + 1000);
            out[1] = clock_read_work_group();
            barrier(CLK_GLOBAL_MEM_FENCE);
            out[2] = start;
            out[3] = whole(clock_read_hilo_device());
            out[4] = whole(clock_read_hilo_sub_group());
        }";
    let cl = Cl::new();
    let out = cl.blank::<[u64; 5]>(100);
    cl.run(&cl.kernel(source, "run"), &[out.arg()], &[100], &[100]);
    let times = cl.read(&out);
    let last_to_arrive = times.iter().map(|time| time[1]).max().unwrap();
    for (item, [start, waited, kept, after, end]) in times.into_iter().enumerate() {
        assert!(start > 0 && kept == start && waited >= start + if item % 3 == 0 { 0 } else { 1000 });
        assert!(last_to_arrive <= after && after <= end);
    }
}
