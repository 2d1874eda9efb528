//! A line in the log for each request that the daemon refuses.

use http::Response;
use tonic::{Code, Status};

use crate::log::Throttle;

/// A flood of strangers does not hide the refusals of users.
#[derive(Default)]
pub struct Refusals {
    of_strangers: Throttle,
    of_users: Throttle,
}

impl Refusals {
    /// A refusal is a response that has its status in its head.
    pub fn note<B>(&self, path: &str, peer: Option<&str>, user: Option<&str>, response: &Response<B>) {
        let Some(status) = Status::from_header_map(response.headers()).filter(|it| it.code() != Code::Ok) else {
            return;
        };
        if if user.is_some() { &self.of_users } else { &self.of_strangers }.allows() {
            let method = format!("{:.100}", path.rsplit('/').next().unwrap_or_default());
            tracing::info!(peer, user, method, reason = status.message(), "refused");
        }
    }
}
