//! `ringmill recover-quorum`.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serde_json::json;

use super::confirmation::Confirmation;
use super::output::Output;
use super::serve::NodeSettings;
use crate::cluster::controller::METADATA_TOPIC;
use crate::cluster::driver::{QuorumRecovery, SurvivorSummary};
use crate::config::Config;
use crate::host::Host;
use crate::runtime;

const CONSEQUENCES: [&str; 6] = [
    "This node becomes the only voter of a new quorum. Do this on one node only, with all others stopped.",
    "- Metadata changes after its last entry are lost: topics, settings, reassignments, users and ACLs.",
    "- A partition stays offline until all its replicas have rejoined, or `cluster elect-unclean` is run.",
    "  Records that were only on nodes which do not rejoin with their data are lost.",
    "- Every other node stops when it reaches this one, until its metadata log is moved aside.",
    "  If this node was not a voter, they do not look for it: move their logs aside before they start.",
];

#[derive(clap::Args)]
#[command(after_help = CONSEQUENCES.join("\n"))]
pub struct Options {
    #[command(flatten)]
    settings: NodeSettings,
    /// Show what this node knows, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation. Required without a terminal, and with --json
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    output: Output,
}

impl Options {
    pub fn run(self) -> Result<()> {
        let (config, (sender, outcome)) = (self.settings.load()?, mpsc::channel());
        runtime::check_io_uring().map_err(|error| anyhow!("{error}"))?;
        let thread = runtime::spawn_shard("recovery".into(), runtime::usable_cpus()[0], Duration::ZERO, |host| {
            Box::pin(async move { _ = sender.send(self.recover(&host, &config).await) })
        })?;
        thread.join().expect("a panic aborts").map_err(|error| anyhow!(error))?;
        outcome.recv()?
    }

    async fn recover(&self, host: &Host, config: &Config) -> Result<()> {
        let recovery = QuorumRecovery::open(host, config, &runtime::host_name()).await?;
        let SurvivorSummary { cluster, last_entry, voters, topics, in_sync, out_of_sync, without_replica } =
            recovery.summary();
        let facts = [
            ("cluster", json!(cluster)),
            ("node", json!(config.node_id.0)),
            ("voters", json!(Vec::from_iter(voters.iter().map(|voter| voter.0)))),
            ("last_term", json!(last_entry.term)),
            ("last_index", json!(last_entry.index)),
            ("topics", json!(topics)),
            ("partitions_in_sync_here", json!(in_sync)),
            ("partitions_maybe_behind_here", json!(out_of_sync)),
            ("partitions_only_elsewhere", json!(without_replica)),
        ];
        self.output.report(&facts, &[])?;
        if self.dry_run {
            return Ok(());
        }
        self.confirm()?;
        recovery.commit().await?;
        if !self.output.json {
            let next = format!("Start it. Move {METADATA_TOPIC} aside on each other node, and then start that.");
            self.output.done(&format!("Node {} is the only voter. {next}", config.node_id), json!({}))?;
        }
        Ok(())
    }

    /// Unlike other commands, this one does not take the lack of a terminal for consent.
    fn confirm(&self) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !Confirmation::is_possible(self.output) {
            bail!("nothing has changed; add --yes to accept the following. {}", CONSEQUENCES.join(" "));
        }
        let lines = CONSEQUENCES.into_iter().chain(["Make a new quorum?"]);
        Confirmation::default().ask(self.output, || Ok(lines.map(String::from).collect()))
    }
}
