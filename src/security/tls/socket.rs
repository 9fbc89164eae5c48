//! An established TLS connection.

use std::io::{self, IoSlice};
use std::task::{Context, Poll};

use bytes::BytesMut;

use super::cipher::KeySchedule;
use super::incoming::Incoming;
use super::outgoing::Outgoing;
use crate::host::Socket;

pub struct TlsSocket {
    pub plain: Box<dyn Socket>,
    pub schedule: Box<dyn KeySchedule>,
    pub incoming: Incoming,
    pub outgoing: Outgoing,
}

impl Socket for TlsSocket {
    fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        self.incoming.poll_read(cx, &mut *self.plain, &mut *self.schedule, into)
    }

    fn poll_append(&mut self, cx: &mut Context<'_>, into: &mut BytesMut) -> Poll<io::Result<usize>> {
        assert!(into.capacity() > into.len(), "a read needs room");
        self.incoming.poll_append(cx, &mut *self.plain, &mut *self.schedule, into)
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        self.outgoing.poll_write(
            cx,
            &mut *self.plain,
            &mut *self.schedule,
            &mut self.incoming.key_update_requested,
            parts,
        )
    }

    fn abort(&mut self) {
        self.plain.abort();
    }
}

impl Drop for TlsSocket {
    fn drop(&mut self) {
        self.outgoing.close(&mut *self.plain);
    }
}
