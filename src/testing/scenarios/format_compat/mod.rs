//! Tests compatibility with the data directories written by past releases, in `tests/fixtures/releases`. Each has a
//! text file that describes its content.

mod reading;
mod writing;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use bytes::Bytes;

use super::cluster::harness::{Cluster, Role};
use super::server::Files;
use crate::cluster::metadata::{self, BadRecords, OFFSETS_TOPIC};
use crate::coordinator::group::GroupRecord;
use crate::model::NodeId;
use crate::protocol::record;
use crate::protocol::wire::message;
use crate::protocol::wire::stored::{self, Stored};
use crate::testing::sim::World;

const NODE: NodeId = NodeId(1);
/// Every simulation starts at the same wall-clock time. A directory is written before this much time has passed and
/// read after it, so nothing in it ever expires.
const WRITING_TIME: Duration = Duration::from_secs(180);
const ARCHIVE: &str = ".tar.gz";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn fixture_path(release: &str, suffix: &str) -> PathBuf {
    root().join(format!("tests/fixtures/releases/{release}{suffix}"))
}

/// Oldest first.
fn releases() -> Vec<String> {
    let names =
        fs::read_dir(fixture_path("", "")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut releases = Vec::from_iter(names.filter_map(|name| name.strip_suffix(ARCHIVE).map(String::from)));
    releases.sort_by_key(|release| Vec::from_iter(release.split('.').map(|number| number.parse::<u32>().unwrap())));
    releases
}

fn cluster(world: &World, more: &[&str]) -> Cluster {
    let usual = [
        "listeners=PLAINTEXT://node1:9092,CONTROLLER://node1:9093,SASL_PLAINTEXT://node1:9094",
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS",
        "offsets.topic.num.partitions=1",
        "transaction.state.log.num.partitions=1",
        "log.retention.ms=-1",
    ];
    Cluster::new(world, &[Role::Both], &[&usual, more].concat())
}

fn password_of(user: &str) -> String {
    format!("{user}-secret")
}

/// Each file under `dir`, keyed by its relative path.
fn read_tree(dir: &Path) -> Files {
    let (mut files, mut left) = (Files::new(), vec![dir.to_owned()]);
    while let Some(path) = left.pop() {
        if path.is_dir() {
            left.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            files.insert(Path::new("/").join(path.strip_prefix(dir).unwrap()), fs::read(path).unwrap());
        }
    }
    files
}

fn tar(action: &str, release: &str, dir: &Path, more: &[&str]) {
    let status =
        Command::new("tar").arg(action).arg(fixture_path(release, ARCHIVE)).arg("-C").arg(dir).args(more).status();
    assert!(status.expect("tar is installed").success());
}

fn unpack(release: &str) -> Files {
    let dir = tempfile::tempdir().unwrap();
    tar("-xzf", release, dir.path(), &[]);
    read_tree(dir.path())
}

#[test]
#[ignore = "it adds this release's directory to tests/fixtures/releases"]
fn write_the_directory_of_this_release() {
    let (release, dir) = (env!("CARGO_PKG_VERSION"), tempfile::tempdir().unwrap());
    assert!(!fixture_path(release, ARCHIVE).exists(), "{release} has its directory, which is never written again");
    let files = writing::write_data_dir();
    for (path, bytes) in &files {
        let path = dir.path().join(path.strip_prefix("/").unwrap());
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    }
    tar(
        "-czf",
        release,
        dir.path(),
        &["--sort=name", "--mtime=@0", "--owner=0", "--group=0", "--numeric-owner", "data"],
    );
    fs::write(fixture_path(release, ".txt"), reading::facts(&files).join("\n") + "\n").unwrap();
}

/// A later release may report more facts than the text lists, but must report each listed one unchanged.
#[test]
fn every_release_dir_matches_its_description() {
    for release in releases() {
        let (found, text) =
            (reading::facts(&unpack(&release)), fs::read_to_string(fixture_path(&release, ".txt")).unwrap());
        for line in text.lines() {
            let subject = line.split_inclusive(": ").next().expect("no line is empty");
            let fact = found.iter().find(|fact| fact.starts_with(subject));
            assert_eq!(fact.map(String::as_str), Some(line), "in the directory of {release}");
        }
    }
}

message! {
    /// A metadata log entry with its records left undecoded.
    struct RawEntry {
        records: Vec<Envelope>,
    }

    struct Envelope {
        kind: i16,
        version: i16,
        body: Bytes,
    }
}

impl Stored for RawEntry {
    const MAGIC: [u8; 4] = *b"RMMR";
    const VERSION: i16 = 0;
}

/// The suffixes of `bytes` that begin with `start`.
fn suffixes_starting_with<'a>(bytes: &'a [u8], start: &[u8]) -> impl Iterator<Item = &'a [u8]> {
    (0..bytes.len()).filter(|&at| bytes[at] == start[0] && bytes[at..].starts_with(start)).map(|at| &bytes[at..])
}

#[test]
fn the_newest_directory_has_every_kind_of_file_and_record() {
    let files = unpack(&releases().pop().expect("a release fixture exists"));
    let within = |part: &'static str| files.iter().filter(move |(path, _)| path.to_str().unwrap().contains(part));
    for name in [".lock", ".scrap", ".swap", "stray/", "partition.fallback", "even.log", "odd.log"] {
        assert!(within(name).next().is_some(), "no file is named {name}");
    }

    // Every other kind of file is identified by a magic that the source declares.
    let magics = BTreeSet::from_iter(
        files.values().flat_map(|bytes| suffixes_starting_with(bytes, b"RM")).map(|it| it.get(..4)),
    );
    for (path, source) in read_tree(&root().join("src")) {
        for line in String::from_utf8(source).unwrap().lines().filter(|line| line.trim().starts_with("const MAGIC")) {
            let Some((_, magic)) = line.split_once("*b\"RM") else { continue };
            let magic = format!("RM{}", &magic[..2]);
            assert!(magics.contains(&Some(magic.as_bytes())), "no file has {magic} of {}", path.display());
        }
    }

    // These kinds are still read from older logs, but are no longer written.
    let (epochs_raised, legacy_offset) = (4, 0);
    // No release has these kinds yet. `writing` puts them into the directory of the next.
    let unreleased = [18, 19, 21, 22, 25, 26];
    let entries = within("__cluster_metadata/").flat_map(|(_, bytes)| suffixes_starting_with(bytes, &RawEntry::MAGIC));
    let records = entries.flat_map(|bytes| stored::open::<RawEntry>(bytes).unwrap().records);
    let kinds = BTreeSet::from_iter(records.map(|record| record.kind).chain([epochs_raised]).chain(unreleased));
    for kind in (0..256).filter(|kind| !kinds.contains(kind)) {
        let entry = stored::seal(&RawEntry { records: vec![Envelope { kind, ..Envelope::default() }] });
        assert!(
            matches!(metadata::decode(&entry), Err(BadRecords::Newer { .. })),
            "no metadata record is of kind {kind}"
        );
    }

    // The same holds for the records of share and streams groups.
    let mut kinds = group_record_kinds(&files);
    kinds.extend([legacy_offset, 10, 11, 14].into_iter().chain(STREAMS_KINDS));
    for kind in (0..=255).filter(|kind| !kinds.contains(kind)) {
        assert_eq!(GroupRecord::decode(&[0, kind], None), Ok(None), "no record of a group is of kind {kind}");
    }
}

const STREAMS_KINDS: [u8; 6] = [17, 19, 20, 21, 22, 23];

fn group_record_kinds(files: &Files) -> BTreeSet<u8> {
    let mut kinds = BTreeSet::new();
    let is_segment = |path: &str| path.contains(OFFSETS_TOPIC) && path.ends_with(".log");
    for (_, segment) in files.iter().filter(|(path, _)| is_segment(path.to_str().unwrap())) {
        let batches = record::batches(segment).take_while(|(_, batch)| record::verify(batch).is_ok());
        for (_, batch) in batches.filter(|(header, _)| !header.is_control()) {
            record::for_each_record(batch, |record| kinds.extend(record.key.map(|key| key[1]))).unwrap();
        }
    }
    kinds
}

#[test]
fn the_next_directory_has_the_records_that_no_release_has() {
    let files = writing::write_data_dir();
    let is_share_state =
        |fact: &String| fact.starts_with("members of queue: codecs-0 starts at 1 ") && fact.contains("worker");
    assert!(reading::facts(&files).iter().any(is_share_state));
    let entries = files.values().flat_map(|bytes| suffixes_starting_with(bytes, &RawEntry::MAGIC));
    let records = Vec::from_iter(entries.flat_map(|bytes| metadata::decode(bytes).unwrap()));
    assert!(records.iter().any(|record| matches!(record, metadata::Record::BalancerMoves(_))));
    assert!(records.iter().any(|record| matches!(record, metadata::Record::QuorumRecovered(_))));
    assert!(group_record_kinds(&files).is_superset(&STREAMS_KINDS.into()));
}
