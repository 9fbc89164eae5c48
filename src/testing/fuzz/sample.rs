//! The files of a small crashed node, and a way to start a node on them with one file replaced.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use super::batches::CODECS;
use super::requests::join;
use crate::model::Timestamp;
use crate::protocol::record::BatchBuilder;
use crate::protocol::wire::code;
use crate::protocol::wire::group::list_groups::ListGroupsRequest;
use crate::protocol::wire::group::sync_group::SyncGroupRequest;
use crate::testing::scenarios::authorization::resources::{commit, consumer_join_request, find_coordinator_request};
use crate::testing::scenarios::client::{TestConnection, batch, numbered};
use crate::testing::scenarios::compaction::keyed;
use crate::testing::scenarios::server::{Files, Server};
use crate::testing::scenarios::txn_producer::TxnProducer;
use crate::testing::sim::World;

/// Longer than any request timeout.
const TIMEOUT: Duration = Duration::from_secs(60);
pub const GROUPS: [&str; 2] = ["classic", "consumers"];
pub const PRODUCER: i64 = 9;
pub const TRANSACTIONAL_ID: &str = "w";

static FILES: LazyLock<Files> = LazyLock::new(|| {
    let world = World::new(1);
    let mut server = node(&world);
    world.run(write(&mut server));
    let mut files = server.copy_files();
    // Drop the metadata log's preallocated space, which it allocates again at startup.
    for (_, bytes) in files.iter_mut().filter(|(path, _)| path.starts_with("/data/__cluster_metadata")) {
        let used = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        bytes.truncate(used.next_multiple_of(crate::host::BLOCK));
    }
    files
});

fn node(world: &World) -> Server {
    let settings = [
        "cores=1",
        "offsets.topic.num.partitions=1",
        "transaction.state.log.num.partitions=1",
        "group.initial.rebalance.delay.ms=0",
    ];
    let mut server = Server::new(world, &settings);
    // With this little memory, an index has an entry per 4 KiB, and a page holds 16 aborted transactions.
    server.config.core_memory_bytes = 512 << 10;
    server
}

async fn write(server: &mut Server) {
    server.start().await;
    let mut link = server.topic("t", &[("internal.segment.bytes", "12000")]).await;
    let mut writer = TxnProducer::init(server, TRANSACTIONAL_ID, true).await;
    for round in 0..20 {
        while writer.write(&mut link, "t", 0, 0).await.is_err() {
            server.pause(Duration::from_millis(10)).await;
        }
        if round < 19 {
            writer.end(round == 0).await;
        }
    }
    for (sequence, len) in (0..).zip([4000, 4000, 11_900, 10]) {
        link.produce("t", numbered(PRODUCER, sequence, &[vec![7; len]])).await.unwrap();
    }
    link.call(3, &find_coordinator_request(0, GROUPS[0])).await;
    while link.call(8, &commit(GROUPS[0], &["t"], 1)).await.topics[0].partitions[0].error_code != code::NONE {
        server.pause(Duration::from_millis(10)).await;
    }
    let (group_id, member_id) = (GROUPS[0].into(), link.call(3, &join(GROUPS[0], "t")).await.member_id);
    link.call(3, &SyncGroupRequest { group_id, generation_id: 1, member_id, ..Default::default() }).await;
    link.call(1, &consumer_join_request(GROUPS[1], &["t"])).await;
    server.stop().await;

    // These batches come after the snapshot, and the last ones are only in the journal.
    server.start().await;
    let mut link = server.connect(0).await;
    for codec in CODECS {
        link.produce("t", keyed(BatchBuilder::new(codec), Timestamp(2000), "a=1 b")).await.unwrap();
    }
    server.pause(Duration::from_secs(12)).await;
    link.produce("t", batch(&["x", "y"])).await.unwrap();
    link.produce("t", numbered(PRODUCER, 4, &["z"])).await.unwrap();
    server.pause(Duration::from_secs(2)).await;
    link.produce("t", batch(&["unsynced"])).await.unwrap();
    server.kill();
}

/// The files whose paths contain `part`, sorted by path.
pub fn files(part: &str) -> impl DoubleEndedIterator<Item = (&'static PathBuf, &'static Vec<u8>)> {
    FILES.iter().filter(move |(path, _)| path.to_str().is_some_and(|path| path.contains(part)))
}

/// The node may refuse to start. If it starts, it must respond to every request from `visit`, and shut down cleanly.
pub fn start_with(
    path: &PathBuf,
    bytes: Vec<u8>,
    visit: impl AsyncFnOnce(&Server, &mut TestConnection) -> bool,
) -> bool {
    let files = FILES.iter().filter(|(other, _)| *other != path).chain([(path, &bytes)]);
    let (world, files) = (World::new(2), Vec::from_iter(files));
    let (mut server, host) = (node(&world), world.host());
    server.machine.jump_clock(20_000);
    let run = async {
        server.install(files).await;
        if server.try_start().await.is_err() {
            return false;
        }
        let mut link = server.connect(0).await;
        for _ in 0..20 {
            if link.call(5, &ListGroupsRequest::default()).await.error_code != code::COORDINATOR_LOAD_IN_PROGRESS {
                break;
            }
            server.pause(Duration::from_millis(5)).await;
        }
        visit(&server, &mut link).await & server.try_stop().await.is_ok()
    };
    world.run(host.timeout_at(host.now() + 3 * TIMEOUT, run)).expect("the node neither fails nor serves")
}
