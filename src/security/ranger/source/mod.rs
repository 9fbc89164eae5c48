//! Keeps the engine up to date, from Ranger Admin or from files. After any failure, the last good download stays in
//! force.

mod admin;
mod disk;
mod kind;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use self::admin::{AdminClient, AdminResponse, KnownVersion};
use self::kind::{Download, DownloadKind};
use super::engine::Engine;
use super::{Ranger, RangerError};
use crate::config::{RangerConfig, RangerSource};
use crate::model::{Set, Timestamp};

/// Beyond this many, remembered warnings are cleared, and may be logged again.
const WARNINGS_KEPT_MAX: usize = 100_000;

pub struct Refresher {
    source: Source,
    state: RefreshState,
}

enum Source {
    /// `cache` is the path of the policy file, as in `File`.
    Admin {
        admin: Box<AdminClient>,
        cache: Option<PathBuf>,
    },
    File(PathBuf),
}

struct RefreshState {
    ranger: Arc<Ranger>,
    service: String,
    has_user_store: bool,
    engine: Engine,
    /// Whether `engine` has changes that the shards have not got yet.
    is_unpublished: bool,
    parts: [DownloadState; DownloadKind::ALL.len()],
    warned: Set<String>,
}

#[derive(Default)]
struct DownloadState {
    is_loaded: bool,
    /// Set only from what Ranger Admin has sent this process, so that another Admin's cache file is not taken as
    /// current.
    known_version: KnownVersion,
    /// The checksum of the file that was last loaded.
    checksum: Option<u64>,
    /// The last error logged, so that a persistent failure is logged once.
    last_error: Option<String>,
}

impl Refresher {
    pub(super) fn open(
        config: &RangerConfig,
        host_name: &str,
        engine: Engine,
        ranger: Arc<Ranger>,
    ) -> Result<Self, RangerError> {
        let mut state = RefreshState {
            ranger,
            service: config.service.clone(),
            has_user_store: config.principals.has_stored_groups,
            engine,
            is_unpublished: false,
            parts: Default::default(),
            warned: Set::default(),
        };
        let source = match &config.source {
            RangerSource::File(path) => {
                state.update(|state, part| state.poll_file(part, path));
                Source::File(path.clone())
            }
            RangerSource::Admin { admin, cache } => {
                let admin = AdminClient::new(admin, config, host_name)?.into();
                if let Some(path) = cache {
                    disk::prepare(path).map_err(|cause| RangerError::Cache(disk::parent_dir(path).into(), cause))?;
                    state.update(|state, part| state.load_file(part, path).map(drop));
                }
                Source::Admin { admin, cache: cache.clone() }
            }
        };
        Ok(Self { source, state })
    }

    /// Polls once, and blocks. `sleep` waits, and returns false once the node is stopping.
    pub fn refresh(&mut self, now: Timestamp, sleep: &dyn Fn(Duration) -> bool) {
        match &mut self.source {
            Source::File(path) => self.state.update(|state, part| state.poll_file(part, path)),
            Source::Admin { admin, cache } => self.state.update(|state, part| {
                if !sleep(Duration::ZERO) {
                    return Ok(());
                }
                let response = admin.fetch(part, state.parts[part as usize].known_version, sleep)?;
                state.accept(part, response, cache.as_deref().map(|path| part.file(path)), now)
            }),
        }
    }
}

impl RefreshState {
    fn update(&mut self, mut step: impl FnMut(&mut Self, DownloadKind) -> Result<(), String>) {
        for part in DownloadKind::ALL {
            match part {
                DownloadKind::UserStore if !self.has_user_store => continue,
                DownloadKind::Tags if !self.engine.has_tag_service() => continue,
                // New policies wait for the tags only if no tags have been loaded yet.
                DownloadKind::Tags if self.parts[part as usize].is_loaded => self.publish(),
                _ => {}
            }
            let result = step(self, part);
            self.report(part, result.err());
        }
        self.publish();
    }

    fn publish(&mut self) {
        if std::mem::take(&mut self.is_unpublished) {
            self.ranger.install(self.engine.clone());
        }
    }

    fn report(&mut self, part: DownloadKind, last_error: Option<String>) {
        let download_state = &mut self.parts[part as usize];
        let meanwhile = match (download_state.is_loaded, part) {
            (true, _) => "the last good ones stay in force",
            (false, DownloadKind::Policies) => "all but super users are denied",
            (false, _) => "denies that depend on them apply to everybody",
        };
        match &last_error {
            _ if last_error == download_state.last_error => {}
            Some(cause) => tracing::warn!("cannot refresh Ranger's {part}, so {meanwhile}: {cause}"),
            None => tracing::info!("the cannot refresh Ranger's {part} is over"),
        }
        download_state.last_error = last_error;
    }

    fn accept(
        &mut self,
        part: DownloadKind,
        response: AdminResponse,
        cache: Option<PathBuf>,
        now: Timestamp,
    ) -> Result<(), String> {
        let unwritable = |path: &Path, error| format!("cannot write {}: {error}", path.display());
        match response {
            AdminResponse::Unchanged if self.assume_empty(part) => Ok(()),
            AdminResponse::Unchanged => Err("Admin sends none".into()),
            AdminResponse::New { download, version, body } => {
                self.load(part, download, version, "Admin");
                // If this fails the known version stays, so that the next poll downloads it again.
                cache.map_or(Ok(()), |path| disk::replace(&path, &body).map_err(|error| unwritable(&path, error)))?;
                self.parts[part as usize].known_version = KnownVersion { version, since: now };
                Ok(())
            }
            AdminResponse::ServiceIsGone => {
                let download_state = &mut self.parts[part as usize];
                download_state.known_version = KnownVersion::default();
                if std::mem::take(&mut download_state.is_loaded) {
                    self.engine.clear_policies();
                    self.is_unpublished = true;
                }
                cache.map_or(Ok(()), |path| disk::archive(&path, now.0).map_err(|error| unwritable(&path, error)))?;
                Err(format!("Admin has no service {:?}", self.service))
            }
        }
    }

    /// A missing file changes nothing: its contents stay unknown, or as last loaded. It is an error, except for roles
    /// that no policy names.
    fn poll_file(&mut self, part: DownloadKind, policies: &Path) -> Result<(), String> {
        let is_good = self.load_file(part, policies)? || (part == DownloadKind::Roles && !self.engine.names_roles());
        is_good.then_some(()).ok_or_else(|| format!("there is no {}", part.file(policies).display()))
    }

    /// Returns whether the file exists.
    fn load_file(&mut self, part: DownloadKind, policies: &Path) -> Result<bool, String> {
        let path = part.file(policies);
        let body = disk::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let Some(body) = body else { return Ok(false) };
        let checksum = Some(twox_hash::XxHash64::oneshot(0, &body));
        if checksum != self.parts[part as usize].checksum {
            let parsed = part.parse(&body, &self.service);
            let (download, version) = parsed.map_err(|problem| format!("{} is refused: {problem}", path.display()))?;
            self.load(part, download, version, &path.to_string_lossy());
            self.parts[part as usize].checksum = checksum;
        }
        Ok(true)
    }

    /// Treats a download as empty unless one is loaded. Returns whether one is loaded now.
    fn assume_empty(&mut self, part: DownloadKind) -> bool {
        let download_state = &mut self.parts[part as usize];
        if let Some(empty) = part.empty().filter(|_| !download_state.is_loaded) {
            empty.apply(&mut self.engine);
            (download_state.is_loaded, self.is_unpublished) = (true, true);
        }
        download_state.is_loaded
    }

    fn load(&mut self, part: DownloadKind, download: Download, version: i64, origin: &str) {
        let warnings = download.apply(&mut self.engine);
        (self.parts[part as usize].is_loaded, self.is_unpublished) = (true, true);
        let count =
            if part == DownloadKind::Policies { format!("{} ", self.engine.policy_count()) } else { String::new() };
        tracing::info!("loaded Ranger's {count}{part} of version {version} from {origin}");
        if self.warned.len() > WARNINGS_KEPT_MAX {
            self.warned.clear();
        }
        for warning in warnings {
            if self.warned.insert(warning.clone()) {
                tracing::warn!("Ranger's {warning}");
            }
        }
    }
}
