//! The HTTP server for `/metrics`, `/healthz` and `/readyz`, on a few threads outside the shards.

#![allow(clippy::disallowed_methods, reason = "these threads never run in the simulator")]

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::metrics::Registry;
use crate::runtime;

/// This many requests are served at once. Others wait in the accept queue.
const THREADS: usize = 4;
const REQUEST_BYTES_MAX: usize = 8 << 10;
const HEADERS_MAX: usize = 64;
/// The timeout for reading a whole request, and again for writing its response.
const TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// Starts the server's threads, which run until the process exits.
pub fn serve_metrics(port: TcpListener, registry: Arc<Registry>) -> io::Result<()> {
    let port = Arc::new(port);
    (0..THREADS).try_for_each(|_| {
        let (port, registry) = (port.clone(), registry.clone());
        let serve = move || {
            loop {
                match port.accept() {
                    Ok((stream, _)) => _ = handle_connection(stream, &registry),
                    Err(_) => thread::sleep(ACCEPT_BACKOFF),
                }
            }
        };
        thread::Builder::new().name("metrics".into()).spawn(serve).map(drop)
    })
}

fn time_left(deadline: Instant) -> io::Result<Option<Duration>> {
    let left = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
    left.map(Some).ok_or(io::ErrorKind::TimedOut.into())
}

/// The method and the path, or `None` if the request is malformed or too long.
fn read_request(stream: &mut TcpStream) -> io::Result<Option<(String, String)>> {
    let (mut bytes, mut filled, deadline) = (vec![0; REQUEST_BYTES_MAX], 0, Instant::now() + TIMEOUT);
    loop {
        stream.set_read_timeout(time_left(deadline)?)?;
        let count @ 1.. = stream.read(&mut bytes[filled..])? else { return Ok(None) };
        filled += count;
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..filled]) {
            Ok(httparse::Status::Complete(_)) => {
                return Ok(request.method.map(Into::into).zip(request.path.map(Into::into)));
            }
            Ok(httparse::Status::Partial) if filled < bytes.len() => {}
            _ => return Ok(None),
        }
    }
}

fn handle_connection(mut stream: TcpStream, registry: &Registry) -> io::Result<()> {
    let request = read_request(&mut stream)?;
    let probe_response = |result: Result<(), String>| match result {
        Ok(()) => ("200 OK", "ok\n".into()),
        Err(cause) => ("503 Service Unavailable", cause + "\n"),
    };
    let target = request.as_ref().map(|(method, path)| (&**method, path.split('?').next().unwrap_or_default()));
    let (status, body) = match target {
        None => ("400 Bad Request", "the request is malformed, or too long\n".into()),
        Some(("GET" | "HEAD", "/metrics")) => ("200 OK", registry.scrape(runtime::resident_bytes())),
        Some(("GET" | "HEAD", "/healthz")) => probe_response(registry.health()),
        Some(("GET" | "HEAD", "/readyz")) => probe_response(registry.readiness()),
        Some(("GET" | "HEAD", _)) => ("404 Not Found", "there are /metrics, /healthz and /readyz\n".into()),
        Some(_) => ("405 Method Not Allowed", "only GET and HEAD are served\n".into()),
    };
    let reply = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nX-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if matches!(target, Some(("HEAD", _))) { "" } else { &body }
    );
    let (mut rest, deadline) = (reply.as_bytes(), Instant::now() + TIMEOUT);
    while !rest.is_empty() {
        stream.set_write_timeout(time_left(deadline)?)?;
        rest = &rest[stream.write(rest)?..];
    }
    // Closing with unread bytes sends a reset, which could discard the response at a client that is still sending.
    stream.shutdown(Shutdown::Write)?;
    loop {
        stream.set_read_timeout(time_left(deadline)?)?;
        if stream.read(&mut [0; REQUEST_BYTES_MAX])? == 0 {
            return Ok(());
        }
    }
}
