//! `ringmill inspect`.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::exit::{Failure, Status};
use super::output::{Output, Table, row};
use crate::cluster::controller::METADATA_TOPIC;
use crate::cluster::raft;
use crate::storage;

#[derive(clap::Args)]
pub struct Options {
    /// One of log.dirs, or metadata.log.dir. No node may be using it
    #[arg(value_name = "DIRECTORY")]
    dir: PathBuf,
    #[command(flatten)]
    output: Output,
}

impl Options {
    pub fn run(self) -> Result<()> {
        let style = ProgressStyle::with_template("{bar:30} {pos} of {len} partitions checked").expect("it is valid");
        let bar = ProgressBar::no_length().with_style(style);
        let mut found = storage::inspect(&self.dir, |done, all| {
            bar.set_length(all as u64);
            bar.set_position(done as u64);
        })?;
        bar.finish_and_clear();
        let path = self.dir.join(METADATA_TOPIC);
        let metadata = path.exists().then(|| raft::inspect(&path));
        if let Some(Err(error)) = &metadata {
            found.findings.push(storage::Finding { path, is_corruption: true, text: error.to_string() });
        }
        let corrupt = found.findings.iter().filter(|finding| finding.is_corruption).count();
        let facts = [
            ("cluster", json!(found.owner.map(|(cluster, _)| cluster.to_string()))),
            ("node", json!(found.owner.map(|(_, node)| node.0))),
            ("metadata_bytes", json!(metadata.and_then(Result::ok))),
            ("journalled_batches", json!(found.journalled)),
            ("damaged", json!(corrupt)),
        ];
        let logs = found.logs.iter().map(|it| row![it.name, it.segments, it.batches, it.bytes, it.start.0, it.end.0]);
        let logs = Table::new(&["partition", "segments", "batches", "stored_bytes", "start", "end"], logs);
        let findings = found.findings.iter().map(|it| row![it.path.to_string_lossy(), it.is_corruption, it.text]);
        let findings = Table::new(&["path", "damage", "finding"], findings);
        self.output.report(&facts, &[("partitions", logs), ("findings", findings)])?;
        if corrupt == 0 {
            Ok(())
        } else {
            Err(Failure(Status::Unhealthy, format!("{} is corrupt", self.dir.display())).into())
        }
    }
}
