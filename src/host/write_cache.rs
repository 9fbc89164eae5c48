//! Detects whether writes that completed without an fsync may have been lost.
//!
//! They survive the process, but not a reboot, a remount of their file system or a failed fsync. A node registers with
//! an id that changes after any of the three. When it has changed, the controller does not prefer the node's replicas
//! in elections.

use std::hash::Hash;
use std::io;
use std::path::{Path, PathBuf};

use siphasher::sip128::{Hasher128, SipHasher};

use super::Host;
use crate::model::Uuid;

/// A file in each log directory. It holds a random id, and is removed after a failed fsync.
pub const FSYNC_TOKEN: &str = "ringmill.fsync-ok";

impl Host {
    /// While this id stays the same, no completed write to these directories has been lost.
    pub async fn write_cache_id(&self, log_dirs: &[PathBuf]) -> Uuid {
        let mut hasher = SipHasher::new();
        self.boot_id().hash(&mut hasher);
        for dir in log_dirs {
            // An id that cannot be read counts as changed.
            self.raw_disk().mount_id(dir).await.unwrap_or_else(|_| self.random()).hash(&mut hasher);
            self.token(&dir.join(FSYNC_TOKEN)).await.unwrap_or_else(|_| self.random_uuid()).hash(&mut hasher);
        }
        Uuid(hasher.finish128().as_bytes())
    }

    async fn token(&self, path: &Path) -> io::Result<Uuid> {
        if let Some(Ok(token)) = self.read_if_present(path).await?.map(<[u8; 16]>::try_from) {
            return Ok(Uuid(token));
        }
        let token = self.random_uuid();
        self.disk().write_file(path, token.0.into()).await.map(|()| token)
    }
}
