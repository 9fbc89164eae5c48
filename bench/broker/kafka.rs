//! How Apache Kafka is fetched, tuned and started.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use ringmill::internal::Uuid;

use super::SUSPEND_MS_MAX;
use crate::scratch::{Scratch, output_of};

const VERSION: &str = "4.4.0";

/// A heap of 2 GB, and the rest as Kafka's own start script has it.
const JVM_OPTIONS: [&str; 7] = [
    "-Xms2g",
    "-Xmx2g",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
];

/// Followers too leave their socket buffers to the kernel, and a deleted topic's files go before the next workload.
const PROPERTIES: &str = "replica.socket.receive.buffer.bytes=-1\nlog.initial.task.delay.ms=1000\n";

/// On one CPU, one thread of each kind beats the defaults, unless the I/O threads wait for fsyncs.
pub fn properties(synced: bool, is_suspended: bool) -> String {
    let io_threads = if synced { 8 } else { 1 };
    let timeout =
        if is_suspended { format!("controller.quorum.fetch.timeout.ms={SUSPEND_MS_MAX}\n") } else { String::new() };
    format!("num.network.threads=1\nnum.io.threads={io_threads}\n{PROPERTIES}{timeout}")
}

pub struct Kafka {
    java: PathBuf,
    libs: PathBuf,
    /// The versions of Kafka and Java, and Java's options.
    pub description: String,
}

impl Kafka {
    pub fn find(java: Option<&Path>, libs: Option<&Path>, scratch: &Scratch) -> Result<Self> {
        let in_java_home =
            || Some(Path::new(&env::var_os("JAVA_HOME").filter(|home| !home.is_empty())?).join("bin/java"));
        let java = java.map(Path::to_owned).or_else(in_java_home).unwrap_or("java".into());
        let runtime = output_of(scratch.command(&java)?.arg("--version"))
            .context("Kafka needs Java 17 or later: give --java, or leave Kafka out with --brokers ringmill")?;
        let libs = libs.map_or_else(|| fetch(scratch), |libs| Ok(libs.to_owned()))?;
        let version = version_in(&libs).with_context(|| format!("cannot find Kafka in {}", libs.display()))?;
        let description =
            format!("{version} on {}, with {}", runtime.lines().next().unwrap_or_default(), JVM_OPTIONS.join(" "));
        Ok(Self { java, libs, description })
    }

    pub fn format(&self, scratch: &Scratch, properties: &Path, cluster: Uuid) -> Result<()> {
        let mut command = self.java(scratch, &["-XX:TieredStopAtLevel=1"], "kafka.tools.StorageTool")?;
        output_of(command.args(["format", &format!("--cluster-id={cluster}"), "-c"]).arg(properties))
            .context("cannot format Kafka's log")?;
        Ok(())
    }

    pub fn server(&self, scratch: &Scratch) -> Result<Command> {
        self.java(scratch, &JVM_OPTIONS, "kafka.Kafka")
    }

    /// One of the programs behind the scripts in Kafka's `bin`.
    pub fn tool(&self, scratch: &Scratch, class: &str) -> Result<Command> {
        self.java(scratch, &["-Xmx512m"], &format!("org.apache.kafka.tools.{class}"))
    }

    fn java(&self, scratch: &Scratch, options: &[&str], class: &str) -> Result<Command> {
        let mut command = scratch.command(&self.java)?;
        // A killed JVM would leave its counters behind in /tmp.
        command.arg("-XX:+PerfDisableSharedMem").args(options).arg("-cp").arg(self.libs.join("*")).arg(class);
        Ok(command)
    }
}

fn version_in(libs: &Path) -> Result<String> {
    let mut names = fs::read_dir(libs)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let version = names.find_map(|name| Some(name.strip_prefix("kafka_2.13-")?.strip_suffix(".jar")?.to_owned()));
    version.context("there is no kafka_2.13-*.jar")
}

/// Returns the cached jars. They get their final name only when all are there.
fn fetch(scratch: &Scratch) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|cache| cache.is_absolute());
    let cache =
        cache.or_else(|| Some(env::home_dir()?.join(".cache"))).context("no home directory: give --kafka-libs")?;
    let home = cache.join(format!("ringmill-bench/kafka-{VERSION}"));
    let (pom, partial, libs) = (home.join("pom.xml"), home.join("partial"), home.join("libs"));
    if !libs.exists() {
        eprintln!("fetching Kafka {VERSION} into {}", libs.display());
        fs::create_dir_all(&home).with_context(|| format!("cannot create {}", home.display()))?;
        _ = fs::remove_dir_all(&partial);
        fs::write(&pom, include_str!("kafka-pom.xml"))?;
        let mut mvn = scratch.command("mvn")?;
        mvn.args(["-q", "-B", "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies", "-f"]);
        mvn.arg(&pom).arg(format!("-Dkafka.version={VERSION}")).arg(format!("-DoutputDirectory={}", partial.display()));
        output_of(&mut mvn).context("cannot fetch Kafka: install Maven, or give --kafka-libs")?;
        fs::rename(&partial, &libs)?;
    }
    Ok(libs)
}
