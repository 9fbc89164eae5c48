//! Applies kernel settings, and undoes them.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind, Write};

use serde::{Deserialize, Serialize};

use super::System;
use super::tunables::{Tunable, chosen};
use crate::host::at_path;

/// The file of previous values. It is in /run, so a reboot removes it along with the changes.
const UNDO_FILE: &str = "/run/ringmill-tune.json";
const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
struct UndoLog {
    format: u32,
    /// What each file held before it was first changed.
    before: BTreeMap<String, String>,
}

pub struct Change {
    pub file: String,
    pub from: String,
    pub to: String,
    pub result: io::Result<()>,
}

impl UndoLog {
    fn load(system: &System) -> io::Result<Self> {
        let path = system.path(UNDO_FILE);
        let undo_log: Self = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self { format: FORMAT, ..Self::default() }),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).map_err(at_path(&path))?,
        };
        let is_tunable =
            |file: &String| (file.starts_with("/sys/") || file.starts_with("/proc/")) && !file.contains("..");
        if undo_log.format != FORMAT || !undo_log.before.keys().all(is_tunable) {
            return Err(at_path(&path)(io::Error::other("this release has not written it")));
        }
        Ok(undo_log)
    }

    fn save(&self, system: &System) -> io::Result<()> {
        let path = system.path(UNDO_FILE);
        let replace = || {
            let mut temporary = tempfile::NamedTempFile::new_in(system.path("/run"))?;
            temporary.write_all(&serde_json::to_vec_pretty(self)?)?;
            Ok(temporary.persist(&path).map(drop)?)
        };
        let remove = || if path.exists() { fs::remove_file(&path) } else { Ok(()) };
        if self.before.is_empty() { remove() } else { replace() }.map_err(at_path(&path))
    }
}

fn write_value(system: &System, file: &str, to: &str) -> Change {
    let from = chosen(&system.read(file).unwrap_or_default()).into();
    let opened = fs::File::options().write(true).truncate(true).open(system.path(file));
    let result = opened.and_then(|mut it| it.write_all(format!("{to}\n").as_bytes()));
    Change { file: file.into(), from, to: to.into(), result }
}

/// Saves the previous values before it changes anything.
pub fn apply(system: &System, tunables: &[Tunable]) -> io::Result<Vec<Change>> {
    let (mut undo_log, wrong) =
        (UndoLog::load(system)?, tunables.iter().filter_map(|it| Some((it, it.wanted.as_ref()?))));
    let known = undo_log.before.clone();
    wrong
        .clone()
        .for_each(|(tunable, _)| _ = undo_log.before.entry(tunable.file.clone()).or_insert(tunable.now.clone()));
    undo_log.save(system)?;
    let changes: Vec<_> = wrong.map(|(tunable, wanted)| write_value(system, &tunable.file, wanted)).collect();
    for failed in changes.iter().filter(|it| it.result.is_err() && !known.contains_key(&it.file)) {
        undo_log.before.remove(&failed.file);
    }
    undo_log.save(system).map(|()| changes)
}

/// A value that cannot be restored stays in the undo file.
pub fn undo(system: &System) -> io::Result<Vec<Change>> {
    let mut undo_log = UndoLog::load(system)?;
    let changes: Vec<_> = undo_log.before.iter().map(|(file, before)| write_value(system, file, before)).collect();
    let is_settled = |it: &&Change| !it.result.as_ref().is_err_and(|error| error.kind() != ErrorKind::NotFound);
    changes.iter().filter(is_settled).for_each(|it| _ = undo_log.before.remove(&it.file));
    undo_log.save(system).map(|()| changes)
}
