//! A seccomp filter that stands for an old kernel.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::process::ferricl;

/// `ferricl`, on a kernel that has no namespaces, and nothing that came after Linux 5.0.
pub fn ferricl_on_an_old_kernel() -> Command {
    let step = |code: u32, k, jt, jf| libc::sock_filter { code: code.try_into().unwrap(), jt, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE, 424, 1, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_unshare.try_into().unwrap(), 0, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS.cast_unsigned(), 0, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    let mut command = ferricl();
    // SAFETY: the closure makes two system calls, and the filter has the length given.
    unsafe {
        command.pre_exec(move || {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            let filter = libc::sock_fprog { len: 5, filter: steps.as_mut_ptr() };
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const filter);
            Ok(())
        })
    };
    command
}
