//! Checks this machine's own drivers and devices.

use ferricl_daemon::agents::agent::Agent;
use ferricl_daemon::agents::choice::AgentName;
use ferricl_daemon::server::serve_privately;
use ferricl_net::address::Address;

use super::server::check_server;
use crate::options::Servers;
use crate::private;
use crate::report::{Report, print, problem};

/// Tests this machine's drivers, as this user and with these variables, unless all `servers` are elsewhere.
pub async fn check_agents(servers: &Servers, report: &mut Report) {
    if !servers.addresses().iter().any(|address| matches!(address, Ok(Address::Unix(_)))) {
        return;
    }
    for name in AgentName::defaults() {
        match Agent::check(&name).await {
            Err(error) => report.add("agent", Err(problem(format!("{error:#}"), "correct what that names"))),
            Ok(findings) => findings.into_iter().for_each(|it| match (it.passed, it.remedy.is_empty()) {
                (true, _) => report.add(&it.check, Ok(it.text)),
                (false, true) => print("note", &it.check, &it.text),
                (false, false) => report.add(&it.check, Err((it.text, it.remedy))),
            }),
        }
    }
}

pub async fn check_private_daemon(report: &mut Report) -> anyhow::Result<()> {
    let dir = private::scratch_dir()?;
    let checked = serve_privately(dir.path(), "", None, async |address, _| {
        report.add("private daemon", Ok("started, as `ferricl run` would".into()));
        check_server(&address, report).await
    });
    if let Err(error) = checked.await {
        report.add("private daemon", Err(problem(format!("{error:#}"), "name a server, or install ferricl-daemon")));
    }
    Ok(())
}
