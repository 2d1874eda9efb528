//! Puts one question to an agent's program, in a short process of its own.

use std::time::Duration;

use anyhow::{Context, anyhow};
use ferricl_proto::agent::QUERY_ARGUMENT;
use ferricl_proto::agent::v1::agent_query::Query;
use ferricl_proto::agent::v1::{AgentQuery, AgentReply};
use tokio::time::timeout;

use crate::host::child::{self, Program};

const QUERY_LIMIT: Duration = Duration::from_secs(60);
const CHECK_LIMIT: Duration = Duration::from_secs(300);

pub async fn query(program: Program, query: Query) -> anyhow::Result<AgentReply> {
    let program = Program { argument: Some(QUERY_ARGUMENT), ..program };
    let limit = if matches!(query, Query::Check(_)) { CHECK_LIMIT } else { QUERY_LIMIT };
    let ask = async {
        let mut child = program.start()?;
        drop(child::send(&mut child.control, &AgentQuery { query: Some(query) }).await);
        match timeout(limit, child::receive(&mut child.control)).await? {
            Ok(reply) => Ok(reply),
            Err(_) => Err(anyhow!(child.end().await.1)),
        }
    };
    ask.await.with_context(|| format!("{} fails", program.path.display()))
}
