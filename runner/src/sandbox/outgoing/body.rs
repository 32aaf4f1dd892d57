//! A response's body, under the guest's limit on the time between its bytes.

use std::{
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use tokio::time::{Sleep, sleep};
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

pub(super) struct TimedBody {
    incoming: WasiBody,
    limit: Duration,
    waits: Waits,
    /// The deadline runs only while the guest is waiting, so a slow reader is not blamed on the server.
    wait: Option<(Pin<Box<Sleep>>, Weak<()>)>,
}

impl TimedBody {
    pub fn new(incoming: WasiBody, limit: Duration, waits: Waits) -> Self {
        Self { incoming, limit, waits, wait: None }
    }
}

impl Body for TimedBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { incoming, limit, waits, wait } = &mut *self;
        let frame = match Pin::new(incoming).poll_frame(context) {
            Poll::Ready(frame) => frame,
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

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}
