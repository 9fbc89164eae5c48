//! Turning knobs, and turning them back.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind, Write};

use serde::{Deserialize, Serialize};

use super::System;
use super::knobs::{Knob, chosen};
use crate::host::at_path;

/// A reboot forgets it, as it does the changes.
const RECORD: &str = "/run/ringmill-tune.json";
const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
struct Record {
    format: u32,
    /// What each file held before it was first changed.
    before: BTreeMap<String, String>,
}

pub struct Change {
    pub file: String,
    pub from: String,
    pub to: String,
    pub outcome: io::Result<()>,
}

impl Record {
    fn load(system: &System) -> io::Result<Self> {
        let path = system.path(RECORD);
        let record: Self = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self { format: FORMAT, ..Self::default() }),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).map_err(at_path(&path))?,
        };
        let is_knob = |file: &String| (file.starts_with("/sys/") || file.starts_with("/proc/")) && !file.contains("..");
        if record.format != FORMAT || !record.before.keys().all(is_knob) {
            return Err(at_path(&path)(io::Error::other("this release has not written it")));
        }
        Ok(record)
    }

    fn keep(&self, system: &System) -> io::Result<()> {
        let path = system.path(RECORD);
        let replace = || {
            let mut draft = tempfile::NamedTempFile::new_in(system.path("/run"))?;
            draft.write_all(&serde_json::to_vec_pretty(self)?)?;
            Ok(draft.persist(&path).map(drop)?)
        };
        let remove = || if path.exists() { fs::remove_file(&path) } else { Ok(()) };
        if self.before.is_empty() { remove() } else { replace() }.map_err(at_path(&path))
    }
}

fn turn(system: &System, file: &str, to: &str) -> Change {
    let from = chosen(&system.read(file).unwrap_or_default()).into();
    let opened = fs::File::options().write(true).truncate(true).open(system.path(file));
    let outcome = opened.and_then(|mut it| it.write_all(format!("{to}\n").as_bytes()));
    Change { file: file.into(), from, to: to.into(), outcome }
}

/// Nothing is changed before the way back is on record.
pub fn apply(system: &System, knobs: &[Knob]) -> io::Result<Vec<Change>> {
    let (mut record, wrong) = (Record::load(system)?, knobs.iter().filter_map(|it| Some((it, it.wanted.as_ref()?))));
    let known = record.before.clone();
    wrong.clone().for_each(|(knob, _)| _ = record.before.entry(knob.file.clone()).or_insert(knob.now.clone()));
    record.keep(system)?;
    let changes: Vec<_> = wrong.map(|(knob, wanted)| turn(system, &knob.file, wanted)).collect();
    for failed in changes.iter().filter(|it| it.outcome.is_err() && !known.contains_key(&it.file)) {
        record.before.remove(&failed.file);
    }
    record.keep(system).map(|()| changes)
}

/// What cannot be turned back stays on record.
pub fn undo(system: &System) -> io::Result<Vec<Change>> {
    let mut record = Record::load(system)?;
    let changes: Vec<_> = record.before.iter().map(|(file, before)| turn(system, file, before)).collect();
    let is_settled = |it: &&Change| !it.outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::NotFound);
    changes.iter().filter(is_settled).for_each(|it| _ = record.before.remove(&it.file));
    record.keep(system).map(|()| changes)
}
