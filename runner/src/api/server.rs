//! The HTTP server. It bounds how long a connection may stay silent, and how much it may buffer.
//! `body.rs` does the same for a request's body.

use std::{
    io,
    pin::{Pin, pin},
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{Router, serve::Listener};
use futures_util::FutureExt;
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    time::{Instant, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// From a connection's start, or from a later request's first byte, to the end of the headers.
const HEAD_WITHIN: Duration = Duration::from_secs(10);
/// How long an idle connection stays open: longer than the minute for which proxies commonly keep
/// one, so that none reuses it as it closes. hyper's own timeout is not used, because it is the
/// same for headers and for idling.
const IDLE_FOR: Duration = Duration::from_secs(65);
/// A connection's read buffer, and so the most that a request's headers may take.
const MAX_BUFFER: usize = 32 * 1024;

/// Serves until `closing`, and then until the requests under way are answered.
pub async fn serve(mut listener: TcpListener, router: Router, closing: CancellationToken) {
    let connections = TaskTracker::new();
    // axum's `accept` waits out errors, such as a lack of file descriptors.
    while let Some((stream, _)) = closing.run_until_cancelled(Listener::accept(&mut listener)).await
    {
        connections.spawn(serve_connection(stream, router.clone(), closing.clone()));
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

/// When the connection ends, the request that it was answering is dropped.
async fn serve_connection(stream: TcpStream, router: Router, closing: CancellationToken) {
    let _ = stream.set_nodelay(true);
    let (watchdog, router) = (Watchdog::new(), TowerToHyperService::new(router));
    let service = service_fn(|request| {
        watchdog.enter(Phase::Answering);
        router.call(request).inspect(|_| watchdog.enter(Phase::idle()))
    });
    let stream = TokioIo::new(Watched { stream, watchdog: watchdog.clone() });
    let connection = http1::Builder::new()
        .header_read_timeout(None)
        .max_buf_size(MAX_BUFFER)
        .serve_connection(stream, service);
    let served = async {
        let mut connection = pin!(connection);
        if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            // An error here is the client's, and there is no way left to report it.
            let _ = connection.await;
        }
    };
    tokio::select! {
        () = served => {}
        () = watchdog.expired() => {}
    }
}

#[derive(Clone, Copy)]
enum Phase {
    Head {
        deadline: Instant,
    },
    /// A request may take any time, as one with `wait=true` does.
    Answering,
    /// The client is reading the last answer, or has done so.
    Idle {
        deadline: Instant,
    },
}

impl Phase {
    fn head() -> Self {
        Self::Head { deadline: Instant::now() + HEAD_WITHIN }
    }

    fn idle() -> Self {
        Self::Idle { deadline: Instant::now() + IDLE_FOR }
    }
}

/// Keeps one connection's deadline.
#[derive(Clone)]
struct Watchdog(Arc<Mutex<Phase>>);

impl Watchdog {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(Phase::head())))
    }

    fn enter(&self, next: Phase) {
        *self.0.lock().unwrap() = next;
    }

    fn enter_if_idle(&self, next: fn() -> Phase) {
        if let phase @ Phase::Idle { .. } = &mut *self.0.lock().unwrap() {
            *phase = next();
        }
    }

    /// Returns when the deadline has passed. A new deadline is always at least `HEAD_WITHIN` away,
    /// so checking that often misses none.
    async fn expired(&self) {
        loop {
            let (now, phase) = (Instant::now(), *self.0.lock().unwrap());
            let next_look = match phase {
                Phase::Answering => now + HEAD_WITHIN,
                Phase::Head { deadline } | Phase::Idle { deadline } if deadline <= now => return,
                Phase::Head { deadline } | Phase::Idle { deadline } => {
                    deadline.min(now + HEAD_WITHIN)
                }
            };
            sleep_until(next_look).await;
        }
    }
}

/// A socket that tells its watchdog of its traffic.
struct Watched {
    stream: TcpStream,
    watchdog: Watchdog,
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let read = ready!(Pin::new(&mut self.stream).poll_read(context, buffer));
        self.watchdog.enter_if_idle(Phase::head);
        Poll::Ready(read)
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(context, slices));
        self.watchdog.enter_if_idle(Phase::idle);
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
