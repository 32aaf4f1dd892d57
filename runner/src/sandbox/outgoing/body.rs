//! A response's body: read one part ahead of the guest, under its limit on the time between parts.

use std::{
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};
use tokio::{
    sync::mpsc,
    time::{Sleep, sleep},
};
use wasmtime_wasi_http::{Error, WasiBody};

/// Counts an instance's waits for a server. Each lasts until its token is dropped.
#[derive(Clone, Default)]
pub struct Waits(Arc<()>);

impl Waits {
    pub fn begin(&self) -> Weak<()> {
        Arc::downgrade(&self.0)
    }

    pub fn any(&self) -> bool {
        Arc::weak_count(&self.0) > 0
    }
}

/// `None` at the end of the body.
type Part = Option<Result<Frame<Bytes>, Error>>;

/// Returns the guest's body, and the future that fills it. That ends without the guest's help if the
/// body is small, so a response that is never read still frees its connection.
pub(super) fn read_ahead(
    mut body: WasiBody,
    limit: Duration,
    waits: Waits,
) -> (TimedBody, impl Future<Output = ()>) {
    // There is space for one part and the end.
    let (sender, parts) = mpsc::channel(2);
    let reading = async move {
        loop {
            let part = body.frame().await;
            let is_last = !matches!(part, Some(Ok(_)));
            if sender.send(part).await.is_err() || is_last {
                return;
            }
        }
    };
    (TimedBody { parts, limit, waits, wait: None }, reading)
}

pub(super) struct TimedBody {
    parts: mpsc::Receiver<Part>,
    limit: Duration,
    waits: Waits,
    /// The deadline runs only while the guest is waiting, so a slow reader is not blamed on the server.
    wait: Option<(Pin<Box<Sleep>>, Weak<()>)>,
}

impl Body for TimedBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { parts, limit, waits, wait } = &mut *self;
        let frame = match parts.poll_recv(context) {
            Poll::Ready(Some(part)) => part,
            // The reading was dropped before the end.
            Poll::Ready(None) => Some(Err(Error::HttpResponseIncomplete)),
            Poll::Pending => {
                let (deadline, _) =
                    wait.get_or_insert_with(|| (Box::pin(sleep(*limit)), waits.begin()));
                ready!(deadline.as_mut().poll(context));
                Some(Err(Error::ConnectionReadTimeout))
            }
        };
        *wait = None;
        Poll::Ready(frame)
    }
}
