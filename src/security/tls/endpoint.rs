//! Drives rustls's unbuffered state machine, for a client or a server. It does no I/O.

use rustls::CommonState;
use rustls::client::{ClientConnectionData, UnbufferedClientConnection};
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{ConnectionState, EncodeError, UnbufferedStatus, WriteTraffic};

pub trait Endpoint: Send + 'static {
    type Data;

    fn common(&self) -> &CommonState;
    fn step<'c, 'i>(&'c mut self, received: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data>;
}

impl Endpoint for UnbufferedClientConnection {
    type Data = ClientConnectionData;

    fn common(&self) -> &CommonState {
        self
    }

    fn step<'c, 'i>(&'c mut self, received: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(received)
    }
}

impl Endpoint for UnbufferedServerConnection {
    type Data = ServerConnectionData;

    fn common(&self) -> &CommonState {
        self
    }

    fn step<'c, 'i>(&'c mut self, received: &'i mut [u8]) -> UnbufferedStatus<'c, 'i, Self::Data> {
        self.process_tls_records(received)
    }
}

pub struct Processed {
    /// The caller must drop this many received bytes, and pass the rest again, at the start of its next call.
    pub consumed: usize,
    /// `Ok` means that the peer has sent close_notify.
    pub end: Option<Result<(), rustls::Error>>,
}

/// Processes every whole record in `received`, or those up to the end of the stream. Application data goes to
/// `on_data`. The records that rustls sends in response, such as the alert after an error, are appended to `to_send`.
pub fn process(
    tls: &mut impl Endpoint,
    received: &mut [u8],
    to_send: &mut Vec<u8>,
    mut on_data: impl FnMut(&[u8]),
) -> Processed {
    let mut processed = Processed { consumed: 0, end: None };
    while processed.end.is_none() || tls.common().wants_write() {
        let UnbufferedStatus { discard, state } = tls.step(&mut received[processed.consumed..]);
        processed.consumed += discard;
        match state {
            Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                while let Some(Ok(record)) = traffic.next_record() {
                    processed.consumed += record.discard;
                    on_data(record.payload);
                }
            }
            Ok(ConnectionState::EncodeTlsData(mut record)) => {
                if let Err(EncodeError::InsufficientSize(size)) = record.encode(&mut []) {
                    let start = to_send.len();
                    to_send.resize(start + size.required_size, 0);
                    record.encode(&mut to_send[start..]).expect("it has the room that it asked for");
                }
            }
            Ok(ConnectionState::TransmitTlsData(records)) => records.done(),
            Ok(ConnectionState::PeerClosed) => processed.end = Some(Ok(())),
            Ok(_) => break,
            Err(error) if processed.end.is_none() => processed.end = Some(Err(error)),
            Err(_) => break,
        }
    }
    processed
}

/// Access to the sending key. `received` is what [`process`] has left, and it must not have reported an error.
pub fn writer<'c, E: Endpoint>(tls: &'c mut E, received: &mut [u8]) -> Option<WriteTraffic<'c, E::Data>> {
    match tls.step(received).state {
        Ok(ConnectionState::WriteTraffic(traffic)) => Some(traffic),
        _ => None,
    }
}
