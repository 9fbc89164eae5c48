//! A mock Ranger Admin, on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::model::Map;

#[derive(Default)]
struct State {
    /// Keyed by a substring of the path. Any other request gets 304.
    replies: Map<&'static str, String>,
    requests: Vec<String>,
    is_closed: bool,
}

pub struct MockAdmin {
    pub url: String,
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl MockAdmin {
    pub fn start(tls: Option<Arc<ServerConfig>>) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<State>>::default());
        let (address, shared) = (listener.local_addr().unwrap(), state.clone());
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !shared.lock().unwrap().is_closed) {
                match &tls {
                    Some(tls) => serve(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket), &shared),
                    None => serve(socket, &shared),
                }
            }
        });
        Self { url, address, state }
    }

    /// Headers may follow the status.
    pub fn answer(&self, path: &'static str, status: &str, body: impl ToString) {
        let body = body.to_string();
        self.answer_raw(path, format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
    }

    pub fn answer_raw(&self, path: &'static str, reply: String) {
        self.state.lock().unwrap().replies.insert(path, reply);
    }

    /// The request heads received since the last call.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }
}

impl Drop for MockAdmin {
    fn drop(&mut self) {
        self.state.lock().unwrap().is_closed = true;
        _ = TcpStream::connect(self.address);
    }
}

fn serve(mut stream: impl Read + Write, state: &Mutex<State>) {
    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head: Vec<_> = lines.collect();
    let Some(first) = head.first() else { return };
    let mut state = state.lock().unwrap();
    state.requests.push(head.join("\n"));
    let reply = state.replies.iter().find(|(path, _)| first.contains(**path)).map(|(_, reply)| &**reply);
    _ = stream.write_all(reply.unwrap_or("HTTP/1.1 304 Not Modified\r\n\r\n").as_bytes());
}
