//! `ringmill cluster rebalance` and `ringmill cluster drain`: plans the moves, makes them, and reports the result.

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use serde_json::json;

use super::plan::Planner;
use super::reassign::{self, Move, brokers};
use super::throttle::Throttle;
use super::view::{ClusterView, unknown_node};
use crate::cli::client::Client;
use crate::cli::exit::{Failure, Status};
use crate::cli::output::{Output, Table, row};

#[derive(Args)]
pub struct ReassignOptions {
    /// Show the moves, and make none
    #[arg(long)]
    dry_run: bool,
    /// How many partitions move at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u16).range(1..))]
    parallel: u16,
    /// The bytes per second that each node may send, and receive, to copy replicas
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u64).range(1..=i64::MAX as u64))]
    throttle: Option<u64>,
}

impl ReassignOptions {
    /// A drain replans until nothing is left, because new topics may be placed on the node meanwhile.
    pub fn run(&self, client: &mut Client, output: Output, drained: Option<i32>) -> Result<()> {
        let (mut partitions, mut copies, mut before) = (0, 0, None);
        loop {
            reassign::await_others(client)?;
            let view = ClusterView::of(client)?;
            drained.map_or(Ok(()), |node| check_all_topics_visible(client, &view, node))?;
            let moves = plan(&view, drained)?;
            if self.dry_run {
                let rows = moves
                    .iter()
                    .map(|it| row![it.to.topic, it.to.index, brokers(&it.from), brokers(&it.to), it.copies()]);
                return Ok(output.table(&Table::new(&["topic", "partition", "from", "to", "copies"], rows))?);
            }
            before.get_or_insert(view);
            self.execute(client, &moves)?;
            partitions += moves.len();
            copies += moves.iter().map(Move::copies).sum::<usize>();
            if moves.is_empty() || drained.is_none() {
                break;
            }
        }
        reassign::elect_preferred(client)?;
        let after = ClusterView::of(client)?;
        let leaders = before.map_or(0, |before| after.leaders_moved_since(&before));
        let obstacle = drained.is_none().then(|| obstacle_to_balance(&after)).flatten();
        let result = match drained {
            Some(node) => format!("Node {node} has no replicas"),
            None if obstacle.is_some() => "What could be moved is moved".into(),
            None => "The cluster is balanced".into(),
        };
        let counts =
            format!("partitions reassigned: {partitions}, replicas copied: {copies}, leaders moved: {leaders}");
        output.done(
            &format!("{result} ({counts})."),
            json!({ "partitions": partitions, "copies": copies, "leaders": leaders }),
        )?;
        obstacle.map_or(Ok(()), |obstacle| Err(Failure(Status::Unhealthy, obstacle).into()))
    }

    /// After an error, moves may still be under way, so their throttle stays.
    fn execute(&self, client: &mut Client, moves: &[Move]) -> Result<()> {
        let throttle = self.throttle.map(|rate| Throttle::of(moves, rate));
        throttle.iter().try_for_each(|it| it.set(client)).context("cannot set the throttle")?;
        reassign::execute(client, moves, self.parallel.into())?;
        throttle.into_iter().try_for_each(|it| it.remove(client)).context("cannot remove the throttle")
    }
}

/// Why a cluster whose plan has been carried out is not balanced.
fn obstacle_to_balance(view: &ClusterView) -> Option<String> {
    if let Some((node, _)) = view.nodes.iter().find(|(_, node)| !node.is_live) {
        return Some(format!("node {node} is down; start it, or drain and remove it, and then run this again"));
    }
    let waiting =
        view.partitions().filter(|(_, it)| it.replica_nodes.first().is_some_and(|first| !it.isr_nodes.contains(first)));
    match waiting.count() {
        0 => None,
        count => {
            Some(format!("the preferred leaders of {count} partitions are not in sync; run this again once they are"))
        }
    }
}

fn plan(view: &ClusterView, drained: Option<i32>) -> Result<Vec<Move>> {
    let (mut sites, before) = (view.node_infos(), view.placement());
    let mut after = before.clone();
    match drained {
        Some(node) if !view.nodes.contains_key(&node) && view.replicas_on(node) == 0 => {
            return Err(unknown_node().into());
        }
        Some(node) => {
            sites.remove(&node);
            Planner::new(&sites, &mut after).drain(node)?;
        }
        None => Planner::new(&sites, &mut after).rebalance(),
    }
    Ok(Move::between(before, after))
}

/// Metadata omits the topics that the user may not describe, and a drain would leave them behind.
fn check_all_topics_visible(client: &mut Client, view: &ClusterView, node: i32) -> Result<()> {
    let Some(node) = view.nodes.get(&node).filter(|node| node.is_live) else { return Ok(()) };
    let dirs = node.log_dirs(client)?;
    let mut stored = dirs.iter().flatten().flat_map(|dir| &dir.topics);
    let is_seen = stored.all(|stored| view.topics.iter().any(|topic| topic.name.as_ref() == Some(&stored.name)));
    ensure!(is_seen, "it stores a topic that this user may not describe, or that is just being created or deleted");
    Ok(())
}
