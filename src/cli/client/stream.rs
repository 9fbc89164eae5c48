//! Size-prefixed frames over TCP, with or without TLS. The socket blocks, unless its owner makes it non-blocking.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};
use socket2::SockRef;

const FRAME_BYTES_MAX: usize = 256 << 20;
/// This much is encrypted at once, and sent while it is in the CPU's cache.
const ENCRYPT_BYTES_MAX: usize = 256 << 10;
const READ_BYTES_MIN: usize = 64 << 10;
/// A longer read would delay the other connections of a thread that serves many.
const READ_BYTES_MAX: usize = 128 << 10;

pub struct FrameStream {
    tcp: TcpStream,
    tls: Option<Box<Tls>>,
    /// Received, and not yet taken as frames.
    inbox: BytesMut,
}

struct Tls {
    connection: ClientConnection,
    /// Received and not yet decrypted. rustls alone would read 4 KiB at a time.
    ciphertext: BufReader<TcpStream>,
}

impl FrameStream {
    /// Tries each address of the name, for at most `timeout` each.
    pub fn connect(address: &str, timeout: Duration) -> io::Result<Self> {
        let mut result = Err(io::Error::other("the name has no address"));
        for candidate in address.to_socket_addrs()? {
            result = result.or_else(|_| TcpStream::connect_timeout(&candidate, timeout));
        }
        let tcp = result?;
        tcp.set_nodelay(true)?;
        Ok(Self { tcp, tls: None, inbox: BytesMut::new() })
    }

    pub fn start_tls(&mut self, config: Arc<ClientConfig>, host: &str) -> io::Result<()> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let mut connection = ClientConnection::new(config, name).map_err(io::Error::other)?;
        connection.set_buffer_limit(None);
        connection.complete_io(&mut self.tcp)?;
        let ciphertext = BufReader::with_capacity(READ_BYTES_MAX, self.tcp.try_clone()?);
        self.tls = Some(Box::new(Tls { connection, ciphertext }));
        Ok(())
    }

    pub fn socket(&self) -> &TcpStream {
        &self.tcp
    }

    /// Reads from the socket once. The peer's close is an [`ErrorKind::UnexpectedEof`].
    pub fn fill(&mut self) -> io::Result<()> {
        let missing = self.frame_len()?.unwrap_or(0).saturating_sub(self.inbox.len());
        self.inbox.reserve(if missing == 0 { READ_BYTES_MIN } else { missing });
        loop {
            match self.read() {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => return result.map(drop),
            }
        }
    }

    fn read(&mut self) -> io::Result<usize> {
        let Some(Tls { connection, ciphertext }) = self.tls.as_deref_mut() else {
            let spare = self.inbox.spare_capacity_mut();
            let room = spare.len().min(READ_BYTES_MAX);
            let count = SockRef::from(&self.tcp).recv(&mut spare[..room])?;
            // SAFETY: `recv` has initialised `count` bytes of the spare capacity.
            unsafe { self.inbox.set_len(self.inbox.len() + count) };
            return Ok(count);
        };
        loop {
            let (count, len) = (connection.read_tls(ciphertext)?, self.inbox.len());
            let state =
                connection.process_new_packets().map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
            self.inbox.resize(len + state.plaintext_bytes_to_read(), 0);
            connection.reader().read_exact(&mut self.inbox[len..])?;
            // rustls reads nothing more after close_notify.
            if count == 0 || ciphertext.buffer().is_empty() {
                return Ok(count);
            }
        }
    }

    /// The length of the first frame in the inbox, including its size prefix.
    fn frame_len(&self) -> io::Result<Option<usize>> {
        match self.inbox.first_chunk().map(|&size| u32::from_be_bytes(size) as usize) {
            Some(size) if size > FRAME_BYTES_MAX => {
                Err(io::Error::other(format!("a response announces {size} bytes, so this is not Kafka's protocol")))
            }
            size => Ok(size.map(|size| 4 + size)),
        }
    }

    /// The next frame without its size prefix, if all of it has been read.
    pub fn take_frame(&mut self) -> io::Result<Option<Bytes>> {
        let Some(len) = self.frame_len()?.filter(|&len| len <= self.inbox.len()) else { return Ok(None) };
        let mut frame = self.inbox.split_to(len).freeze();
        frame.advance(4);
        Ok(Some(frame))
    }
}

/// With TLS, written bytes may stay buffered until `flush`.
impl Write for FrameStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        match &mut self.tls {
            Some(tls) => tls.connection.writer().write(&bytes[..bytes.len().min(ENCRYPT_BYTES_MAX)]),
            None => self.tcp.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.connection.wants_write()) {
            tls.connection.write_tls(&mut self.tcp)?;
        }
        Ok(())
    }
}
