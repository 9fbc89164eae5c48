//! The `ringmill` command.

mod banner;
pub mod client;
mod confirmation;
mod data_dirs;
mod doctor;
mod exit;
mod inspect;
mod local;
mod output;
mod recover_quorum;
mod remote;
mod serve;
pub mod terminal;
pub mod tuning;

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::exit::Status;
use crate::runtime::{self, LogFormat};

/// A Kafka-compatible broker for bare-metal Linux.
#[derive(Parser)]
#[command(name = "ringmill", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node until SIGTERM or Ctrl-C
    Serve {
        #[command(flatten)]
        settings: serve::NodeSettings,
        #[arg(long, env = "RINGMILL_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
        log_format: LogFormat,
    },
    /// Run a three-node test cluster on this machine until SIGTERM or Ctrl-C
    Local {
        /// Where the nodes keep their settings, logs and data
        #[arg(long, default_value = "ringmill-local")]
        dir: PathBuf,
        /// The first of nine ports on 127.0.0.1: three for clients, three for the quorum, and three for metrics
        #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(1..=65_527))]
        port: u16,
        /// A setting for every node. May be repeated
        #[arg(long = "override", value_name = "KEY=VALUE")]
        overrides: Vec<String>,
    },
    #[command(flatten)]
    Remote(Box<remote::Command>),
    /// Check this machine and its disks for a node, and say what to change
    Doctor(doctor::Doctor),
    /// Show, apply or undo the kernel settings that suit a node
    Tune(doctor::Tune),
    /// Check every checksum in the data directory of a stopped node
    Inspect(inspect::Options),
    /// Make a new quorum from this stopped node, after most voters are lost or a backup is restored
    RecoverQuorum(recover_quorum::Options),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    abort_on_panic();
    adopt_kerberos_config();
    let status = match Arguments::parse().command {
        Command::Serve { settings, log_format } => daemon(log_format, || serve::run(&settings)),
        Command::Local { dir, port, overrides } => daemon(LogFormat::Text, || local::run(&dir, port, &overrides)),
        Command::Remote(command) => tool(|| command.run()),
        Command::Doctor(doctor) => tool(|| doctor.run()),
        Command::Tune(tune) => tool(|| tune.run()),
        Command::Inspect(options) => tool(|| options.run()),
        Command::RecoverQuorum(options) => tool(|| options.run()),
        Command::Completions { shell } => tool(|| {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "ringmill", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }),
    };
    ExitCode::from(status as u8)
}

/// Java finds `krb5.conf` by a system property, and MIT Kerberos by a variable.
fn adopt_kerberos_config() {
    let environment = crate::config::Environment::of_process();
    if let Some(path) = environment.system_property("java.security.krb5.conf") {
        // SAFETY: the process has no other thread yet.
        unsafe { std::env::set_var("KRB5_CONFIG", path) };
    }
}

fn daemon(format: LogFormat, run: impl FnOnce() -> Result<(), Box<dyn Error>>) -> Status {
    runtime::block_stop_signals();
    runtime::start_log(format);
    let status =
        run().inspect_err(|failure| tracing::error!("{failure}")).map_or(Status::Failure, |()| Status::Success);
    runtime::flush_log();
    status
}

fn tool(run: impl FnOnce() -> anyhow::Result<()>) -> Status {
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(tracing::Level::WARN);
    log.with_target(false).without_time().log_internal_errors(false).init();
    let Err(error) = run() else { return Status::Success };
    let status = Status::of(&error);
    if status != Status::Success {
        _ = writeln!(io::stderr(), "ringmill: {}", terminal::sanitize(&format!("{error:#}")));
    }
    status
}

/// No core may outlive another, whatever panic strategy the binary was built with.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        runtime::flush_log();
        report(panic);
        std::process::abort();
    }));
}

#[test]
fn the_arguments_are_consistent() {
    Arguments::command().debug_assert();
}
