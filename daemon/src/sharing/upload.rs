//! A request whose bytes are charged as they arrive, since its reader holds a whole message before it decodes any.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use tonic::Status;
use tonic::body::Body;

use super::budget::{Account, Budget};

/// The charge lasts until this is dropped.
pub struct Upload {
    body: Body,
    account: Account,
}

impl Upload {
    pub fn new(body: Body, budget: &Budget) -> Self {
        Self { body, account: budget.account(None) }
    }

    /// The rest of the request, which is not charged.
    pub fn into_rest(self) -> Body {
        self.body
    }
}

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let next = ready!(Pin::new(&mut self.body).poll_frame(cx));
        Poll::Ready(next.map(|frame| {
            let frame = frame?;
            let asked = self.account.ask(|holding| holding.kept += frame.data_ref().map_or(0, Bytes::len) as u64);
            asked
                .map(|()| frame)
                .map_err(|it| Status::resource_exhausted(format!("there is no memory for the request: {it}")))
        }))
    }
}
