//! A TCP proxy that breaks a conversation at a chosen message, so that a test reaches a crash
//! window on purpose. The runner itself has no fault switches.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU16, Ordering::SeqCst},
    },
    thread::{self, sleep},
    time::Duration,
};

use super::{free_port, until};

/// The message to act on, by a text in it.
#[derive(Clone)]
pub enum At {
    /// The server never sees it.
    Request(String),
    /// The server has acted on the request.
    ReplyTo(String),
    Reply(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Then {
    /// Drop it and close the connection.
    Cut,
    /// Keep it, and all that follows in its direction, until the trap is released.
    Hold,
}

/// Springs once.
pub struct Trap {
    at: At,
    then: Then,
    taken: AtomicBool,
    sprung: AtomicBool,
    released: AtomicBool,
}

impl Trap {
    pub fn wait(&self) {
        until("the proxy's trap to spring", || self.has_sprung().then_some(()));
    }

    pub fn has_sprung(&self) -> bool {
        self.sprung.load(SeqCst)
    }

    pub fn release(&self) {
        self.released.store(true, SeqCst);
    }
}

#[derive(Default)]
struct State {
    traps: Mutex<Vec<Arc<Trap>>>,
    sockets: Mutex<Vec<TcpStream>>,
    server: AtomicU16,
    swallowing: AtomicBool,
    closed: AtomicBool,
}

pub struct Proxy {
    pub port: u16,
    state: Arc<State>,
}

impl Proxy {
    pub fn to(server: u16) -> Self {
        let (port, state) = (free_port(), Arc::<State>::default());
        let (listener, shared) = (TcpListener::bind(("127.0.0.1", port)).unwrap(), state.clone());
        state.server.store(server, SeqCst);
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.closed.load(SeqCst))
            {
                if let Ok(server) = TcpStream::connect(("127.0.0.1", shared.server.load(SeqCst))) {
                    join(client, server, &shared);
                }
            }
        });
        Self { port, state }
    }

    /// New connections go to this server, and those that are open stay where they are.
    pub fn switch_to(&self, server: u16) {
        self.state.server.store(server, SeqCst);
    }

    pub fn trap(&self, at: At, then: Then) -> Arc<Trap> {
        let [taken, sprung, released] = Default::default();
        let trap = Arc::new(Trap { at, then, taken, sprung, released });
        self.state.traps.lock().unwrap().push(trap.clone());
        trap
    }

    /// Closes every connection. What a trap holds is never delivered.
    pub fn cut_all(&self) {
        for socket in self.state.sockets.lock().unwrap().drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// While on, connections stay open and nothing passes. One that has lost bytes stays mute.
    pub fn swallow(&self, on: bool) {
        self.state.swallowing.store(on, SeqCst);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.closed.store(true, SeqCst);
        self.cut_all();
        let _wakes_the_listener = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn join(client: TcpStream, server: TcpStream, state: &Arc<State>) {
    state.sockets.lock().unwrap().extend([&client, &server].map(|end| end.try_clone().unwrap()));
    let awaited = Arc::new(Mutex::new(None));
    for (from, to, is_request) in [(&client, &server, true), (&server, &client, false)] {
        to.set_nodelay(true).unwrap();
        let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        let pump = Pump { state: state.clone(), awaited: awaited.clone(), is_request };
        thread::spawn(move || {
            pump.run(&from, &to);
            [from, to].iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        });
    }
}

struct Pump {
    state: Arc<State>,
    /// A trap that waits for this connection's next reply.
    awaited: Arc<Mutex<Option<Arc<Trap>>>>,
    is_request: bool,
}

impl Pump {
    fn run(&self, mut from: &TcpStream, mut to: &TcpStream) -> Option<()> {
        let (mut buffer, mut mute) = (vec![0; 1 << 16], false);
        loop {
            let len = from.read(&mut buffer).ok().filter(|&len| len > 0)?;
            if let Some(trap) = self.trap_for(&buffer[..len]) {
                trap.sprung.store(true, SeqCst);
                while !trap.released.load(SeqCst) {
                    (trap.then == Then::Hold && !self.state.closed.load(SeqCst)).then_some(())?;
                    sleep(Duration::from_millis(5));
                }
            }
            mute |= self.state.swallowing.load(SeqCst);
            if !mute {
                to.write_all(&buffer[..len]).ok()?;
            }
        }
    }

    fn trap_for(&self, message: &[u8]) -> Option<Arc<Trap>> {
        if !self.is_request
            && let Some(trap) = self.awaited.lock().unwrap().take()
        {
            return Some(trap);
        }
        let takes = |trap: &&Arc<Trap>| {
            let (At::Request(text) | At::ReplyTo(text) | At::Reply(text)) = &trap.at;
            self.is_request != matches!(trap.at, At::Reply(_))
                && message.windows(text.len()).any(|window| window == text.as_bytes())
                && !trap.taken.swap(true, SeqCst)
        };
        let trap = self.state.traps.lock().unwrap().iter().find(takes)?.clone();
        if let At::ReplyTo(_) = trap.at {
            *self.awaited.lock().unwrap() = Some(trap);
            return None;
        }
        Some(trap)
    }
}
