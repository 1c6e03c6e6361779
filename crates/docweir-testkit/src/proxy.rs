//! A TCP proxy on loopback that can cut, hang or alter what passes through it.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// What happens to a connection after the proxy has seen some of a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Pass,
    /// Pass it on after this many milliseconds.
    Delay(u64),
    /// The same, but only if it begins a request, which adds that much to each round trip.
    Distance(u64),
    /// Close it without passing the request on.
    Cut,
    /// Keep it open and pass nothing more.
    Hang,
    /// Pass the request on, and close it in place of the reply.
    LoseReply,
}

type Rule = dyn FnMut(&mut [u8]) -> Action + Send;

pub struct Proxy {
    pub port: u16,
    rule: Arc<Mutex<Box<Rule>>>,
    _tasks: JoinSet<()>,
}

impl Proxy {
    pub async fn start(target_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let rule: Arc<Mutex<Box<Rule>>> = Arc::new(Mutex::new(Box::new(|_| Action::Pass)));
        let (shared, mut tasks) = (rule.clone(), JoinSet::new());
        tasks.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, target_port, shared.clone()));
            }
        });
        Self { port, rule, _tasks: tasks }
    }

    /// `rule` sees, and may change, each piece of a request.
    pub fn set(&self, rule: impl FnMut(&mut [u8]) -> Action + Send + 'static) {
        *self.rule.lock().unwrap() = Box::new(rule);
    }
}

/// Where `text` first occurs in a piece of a request.
pub fn find(piece: &[u8], text: &str) -> Option<usize> {
    piece.windows(text.len()).position(|window| window.eq_ignore_ascii_case(text.as_bytes()))
}

async fn relay(mut client: TcpStream, target_port: u16, rule: Arc<Mutex<Box<Rule>>>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", target_port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((requests, to_client), (replies, to_server)) = (client.split(), server.split());
    let (loses_reply, is_answered) = (Mutex::new(false), Mutex::new(true));
    let on_request = |piece: &mut [u8]| match rule.lock().unwrap()(piece) {
        Action::LoseReply => {
            *loses_reply.lock().unwrap() = true;
            Action::Pass
        }
        Action::Distance(millis) if std::mem::take(&mut *is_answered.lock().unwrap()) => Action::Delay(millis),
        action => action,
    };
    let on_reply = |_: &mut [u8]| {
        *is_answered.lock().unwrap() = true;
        if *loses_reply.lock().unwrap() { Action::Cut } else { Action::Pass }
    };
    tokio::select! {
        ended = pump(requests, to_server, on_request) => ended,
        ended = pump(replies, to_client, on_reply) => ended,
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    judge: impl Fn(&mut [u8]) -> Action,
) -> std::io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let count @ 1.. = from.read(&mut buffer).await? {
        match judge(&mut buffer[..count]) {
            Action::Cut => break,
            Action::Hang => std::future::pending().await,
            Action::Delay(millis) => tokio::time::sleep(std::time::Duration::from_millis(millis)).await,
            _ => {}
        }
        to.write_all(&buffer[..count]).await?;
    }
    Ok(())
}
