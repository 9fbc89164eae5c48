//! The commands that talk to a cluster over Kafka's protocol. `docs/commands.md` is their manual.
#![allow(clippy::disallowed_methods, reason = "they run outside every shard, on the real clock")]

mod acl;
mod cluster;
mod consume;
mod group;
mod kafka_flags;
mod lag;
mod metrics_addresses;
mod produce;
mod quit_key;
mod top;
mod topic;
mod user;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};

use super::output::Output;
use crate::cli::client::Client;
use crate::config::{ClientConfig, Environment};

const DEFAULT_BOOTSTRAP: &str = "127.0.0.1:9092";
const DEFAULT_TIMEOUT_SECONDS: u32 = 30;

#[derive(Subcommand)]
pub enum Command {
    /// Create, list, describe, alter and delete topics
    Topic(WithSubcommand<topic::Command>),
    /// Send each line of standard input as a record
    Produce(WithOptions<produce::Options>),
    /// Print a topic's records
    Consume(WithOptions<consume::Options>),
    /// List consumer, share and streams groups, show their lag, reset or delete them
    Group(WithSubcommand<group::Command>),
    /// Show the cluster's health, rebalance it, and add or remove nodes
    Cluster(WithSubcommand<cluster::Command>),
    /// List, add and remove ACLs
    Acl(WithSubcommand<acl::Command>),
    /// List, set and delete SCRAM users
    User(WithSubcommand<user::Command>),
    /// Watch cores, topics and lag, live
    Top(WithOptions<top::Options>),
}

#[derive(Args)]
pub struct WithSubcommand<C: Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    access: ConnectionArgs,
}

#[derive(Args)]
pub struct WithOptions<O: Args> {
    #[command(flatten)]
    options: O,
    #[command(flatten)]
    access: ConnectionArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Reaching the cluster")]
struct ConnectionArgs {
    /// Bootstrap servers, separated by commas [default: bootstrap.servers, else 127.0.0.1:9092]
    #[arg(
        short,
        long,
        global = true,
        env = "RINGMILL_BOOTSTRAP",
        value_name = "HOST[:PORT]",
        aliases = ["bootstrap-server", "broker-list"]
    )]
    bootstrap: Option<String>,
    /// Properties for TLS and SASL, as Kafka's tools take them
    #[arg(long, global = true, env = "RINGMILL_COMMAND_CONFIG", value_name = "FILE")]
    #[arg(aliases = ["producer.config", "consumer.config"])]
    command_config: Option<PathBuf>,
    /// One such property, which overrides the file's. May be repeated
    #[arg(short = 'X', long = "property", global = true, value_name = "KEY=VALUE")]
    #[arg(aliases = ["command-property", "producer-property", "consumer-property", "reader-property", "formatter-property"])]
    properties: Vec<String>,
    /// How long a request may take, with its retries. If given, also how long to wait for a broker to start
    /// [default: 30]
    #[arg(long, global = true, value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=86_400))]
    timeout: Option<u32>,
    #[command(flatten)]
    output: Output,
}

impl ConnectionArgs {
    fn run(self, command: impl FnOnce(&mut Client, Output) -> Result<()>) -> Result<()> {
        let config = ClientConfig::load(self.command_config.as_deref(), &self.properties, Environment::of_process())
            .context("cannot use --command-config or --property")?;
        if let Some(key) = &config.ignored_key {
            tracing::warn!("{key} is ignored, because security.protocol is not set");
        }
        if !config.unsupported_keys.is_empty() {
            tracing::warn!(
                "these properties are not supported, and are ignored: {}",
                config.unsupported_keys.join(", ")
            );
        }
        let bootstrap = self.bootstrap.or(config.bootstrap.clone()).unwrap_or(DEFAULT_BOOTSTRAP.into());
        let timeout = Duration::from_secs(self.timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into());
        let mut client = Client::new(&bootstrap, config, timeout)?;
        if self.timeout.is_some() {
            client.wait_for_broker()?;
        }
        command(&mut client, self.output)
    }
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Topic(it) => it.access.run(|client, output| it.command.run(client, output)),
            Self::Produce(mut it) => {
                let separator = kafka_flags::take_key_separator(&mut it.access.properties, "parse.key");
                it.options.key_separator = it.options.key_separator.or(separator);
                it.access.run(|client, output| it.options.run(client, output))
            }
            Self::Consume(mut it) => {
                let separator = kafka_flags::take_key_separator(&mut it.access.properties, "print.key");
                it.options.key_separator = it.options.key_separator.or(separator);
                it.access.run(|client, output| it.options.run(client, output))
            }
            Self::Group(it) => it.access.run(|client, output| it.command.run(client, output)),
            Self::Cluster(it) => it.access.run(|client, output| it.command.run(client, output)),
            Self::Acl(it) => it.access.run(|client, output| it.command.run(client, output)),
            Self::Top(it) => it.access.run(|client, output| it.options.run(client, output)),
            Self::User(it) => it.access.run(|client, output| it.command.run(client, output)),
        }
    }
}
