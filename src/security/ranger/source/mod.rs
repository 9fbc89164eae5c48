//! Keeps the engine up to date, from Ranger Admin or from files. Whatever fails, the last good download holds.

mod admin;
mod disk;
mod https;
mod part;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use self::admin::{Admin, Answer, Had};
use self::part::{Download, Part};
use super::engine::Engine;
use super::{Ranger, RangerError};
use crate::config::{RangerConfig, RangerSource};
use crate::model::{Set, Timestamp};

/// Beyond it they are forgotten, and may be logged again.
const WARNINGS_KEPT_MAX: usize = 100_000;

pub struct Refresher {
    source: Source,
    known: Knowledge,
}

enum Source {
    /// `cache` is the file of the policies, as is `File`.
    Admin {
        admin: Box<Admin>,
        cache: Option<PathBuf>,
    },
    File(PathBuf),
}

struct Knowledge {
    ranger: Arc<Ranger>,
    service: String,
    has_user_store: bool,
    engine: Engine,
    /// Whether the shards have yet to get `engine`.
    is_ahead: bool,
    parts: [Progress; Part::ALL.len()],
    warned: Set<String>,
}

#[derive(Default)]
struct Progress {
    is_loaded: bool,
    /// Only what Admin has told this process, so that a cache of another Admin is not taken for current.
    had: Had,
    /// Of the file that was last loaded.
    checksum: Option<u64>,
    /// What was last logged, so that a lasting failure is logged once.
    trouble: Option<String>,
}

impl Refresher {
    pub(super) fn open(
        config: &RangerConfig,
        host_name: &str,
        engine: Engine,
        ranger: Arc<Ranger>,
    ) -> Result<Self, RangerError> {
        let mut known = Knowledge {
            ranger,
            service: config.service.clone(),
            has_user_store: config.people.has_stored_groups,
            engine,
            is_ahead: false,
            parts: Default::default(),
            warned: Set::default(),
        };
        let source = match &config.source {
            RangerSource::File(path) => {
                known.update(|known, part| known.follow_file(part, path));
                Source::File(path.clone())
            }
            RangerSource::Admin { admin, cache } => {
                let admin = Admin::new(admin, config, host_name)?.into();
                if let Some(path) = cache {
                    disk::prepare(path).map_err(|cause| RangerError::Cache(disk::folder_of(path).into(), cause))?;
                    known.update(|known, part| known.load_file(part, path).map(drop));
                }
                Source::Admin { admin, cache: cache.clone() }
            }
        };
        Ok(Self { source, known })
    }

    /// One poll, which blocks. `pause` waits, and returns false once the node stops.
    pub fn refresh(&mut self, now: Timestamp, pause: &dyn Fn(Duration) -> bool) {
        match &mut self.source {
            Source::File(path) => self.known.update(|known, part| known.follow_file(part, path)),
            Source::Admin { admin, cache } => self.known.update(|known, part| {
                if !pause(Duration::ZERO) {
                    return Ok(());
                }
                let answer = admin.fetch(part, known.parts[part as usize].had, pause)?;
                known.accept(part, answer, cache.as_deref().map(|path| part.file(path)), now)
            }),
        }
    }
}

impl Knowledge {
    fn update(&mut self, mut step: impl FnMut(&mut Self, Part) -> Result<(), String>) {
        for part in Part::ALL {
            match part {
                Part::UserStore if !self.has_user_store => continue,
                Part::Tags if !self.engine.has_tag_service() => continue,
                // New policies wait for the tags only if there are none to go by.
                Part::Tags if self.parts[part as usize].is_loaded => self.publish(),
                _ => {}
            }
            let outcome = step(self, part);
            self.report(part, outcome.err());
        }
        self.publish();
    }

    fn publish(&mut self) {
        if std::mem::take(&mut self.is_ahead) {
            self.ranger.enforce(self.engine.clone());
        }
    }

    fn report(&mut self, part: Part, trouble: Option<String>) {
        let progress = &mut self.parts[part as usize];
        let meanwhile = match (progress.is_loaded, part) {
            (true, _) => "the last good ones hold",
            (false, Part::Policies) => "all but super users are denied",
            (false, _) => "denies that depend on them apply to everybody",
        };
        match &trouble {
            _ if trouble == progress.trouble => {}
            Some(cause) => tracing::warn!("trouble with Ranger's {part}, so {meanwhile}: {cause}"),
            None => tracing::info!("the trouble with Ranger's {part} is over"),
        }
        progress.trouble = trouble;
    }

    fn accept(&mut self, part: Part, answer: Answer, cache: Option<PathBuf>, now: Timestamp) -> Result<(), String> {
        let unwritable = |path: &Path, error| format!("cannot write {}: {error}", path.display());
        match answer {
            Answer::Unchanged if self.assume_empty(part) => Ok(()),
            Answer::Unchanged => Err("Admin sends none".into()),
            Answer::New { download, version, body } => {
                self.load(part, download, version, "Admin");
                // If this fails the version stays, so that the next poll brings the download again.
                cache.map_or(Ok(()), |path| disk::replace(&path, &body).map_err(|error| unwritable(&path, error)))?;
                self.parts[part as usize].had = Had { version, since: now };
                Ok(())
            }
            Answer::ServiceIsGone => {
                let progress = &mut self.parts[part as usize];
                progress.had = Had::default();
                if std::mem::take(&mut progress.is_loaded) {
                    self.engine.forget_policies();
                    self.is_ahead = true;
                }
                cache.map_or(Ok(()), |path| disk::set_aside(&path, now.0).map_err(|error| unwritable(&path, error)))?;
                Err(format!("Admin has no service {:?}", self.service))
            }
        }
    }

    /// A missing file says nothing: what it holds stays unknown, or as it was. Only roles are asked for without need.
    fn follow_file(&mut self, part: Part, policies: &Path) -> Result<(), String> {
        let is_good = self.load_file(part, policies)? || (part == Part::Roles && !self.engine.names_roles());
        is_good.then_some(()).ok_or_else(|| format!("there is no {}", part.file(policies).display()))
    }

    /// Returns whether there is such a file.
    fn load_file(&mut self, part: Part, policies: &Path) -> Result<bool, String> {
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

    /// Unless something is loaded. Returns whether something is now.
    fn assume_empty(&mut self, part: Part) -> bool {
        let progress = &mut self.parts[part as usize];
        if let Some(empty) = part.empty().filter(|_| !progress.is_loaded) {
            empty.apply(&mut self.engine);
            (progress.is_loaded, self.is_ahead) = (true, true);
        }
        progress.is_loaded
    }

    fn load(&mut self, part: Part, download: Download, version: i64, origin: &str) {
        let warnings = download.apply(&mut self.engine);
        (self.parts[part as usize].is_loaded, self.is_ahead) = (true, true);
        let count = if part == Part::Policies { format!("{} ", self.engine.policy_count()) } else { String::new() };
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
