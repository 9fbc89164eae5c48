//! `ringmill cluster salvage`.

use anyhow::{Context, Result};
use serde_json::json;

use crate::cli::client::{self, Client, check_with};
use crate::cli::confirmation;
use crate::cli::output::{Output, Table, row};
use crate::cluster::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::protocol::wire::code::UNKNOWN_TOPIC_OR_PARTITION;
use crate::protocol::wire::salvage_partition::{OffsetRange, SalvagePartitionRequest, SalvagePartitionResponse};

struct CorruptPartition {
    leader: i32,
    request: SalvagePartitionRequest,
    found: SalvagePartitionResponse,
}

pub fn run(client: &mut Client, output: Output, yes: bool) -> Result<()> {
    let (corrupt, offline) = find_corrupt(client)?;
    let unchecked = if offline == 0 { String::new() } else { format!(" Offline ones were not checked ({offline}).") };
    if corrupt.is_empty() {
        let sentence = format!("No sole replica of an internal topic is known to be corrupt.{unchecked}");
        return Ok(output.done(&sentence, json!({ "offline": offline, "batches": [], "consequences": [] }))?);
    }
    let (batches, consequences) = tables(&corrupt);
    output.report(&[("offline", json!(offline))], &[("batches", batches), ("consequences", consequences)])?;
    let question = if corrupt.iter().all(|it| it.found.losses.is_empty()) {
        "Rewrite these partitions? No record is lost."
    } else {
        "Lost records are named from corrupt bytes, so the list may be wrong or incomplete. Drop them for good?"
    };
    if !yes {
        confirmation::require(question)?;
    }
    let count = corrupt.len();
    for CorruptPartition { leader, request, found } in corrupt {
        let accepted_losses = found.losses.into_iter().map(|loss| loss.offsets).collect();
        let request = SalvagePartitionRequest { rewrite: true, accepted_losses, ..request };
        call(client, leader, &request)?;
    }
    if !output.json {
        output
            .done(&format!("The coordinators are loading their state (partitions: {count}).{unchecked}"), json!({}))?;
    }
    Ok(())
}

/// Also returns how many sole replicas have no leader to ask.
fn find_corrupt(client: &mut Client) -> Result<(Vec<CorruptPartition>, usize)> {
    let (mut corrupt, mut offline) = (Vec::new(), 0);
    for topic in client.metadata(Some(&[OFFSETS_TOPIC.into(), TRANSACTIONS_TOPIC.into()]))?.topics {
        if topic.error_code != UNKNOWN_TOPIC_OR_PARTITION {
            client::check(topic.error_code)?;
        }
        for partition in topic.partitions.iter().filter(|it| it.replica_nodes.len() == 1) {
            if partition.leader_id < 0 {
                offline += 1;
                continue;
            }
            let (topic, leader) = (topic.name.clone().unwrap_or_default(), partition.leader_id);
            let request = SalvagePartitionRequest { topic, partition: partition.partition_index, ..Default::default() };
            let found = call(client, leader, &request)?;
            corrupt.extend(found.is_corrupt.then_some(CorruptPartition { leader, request, found }));
        }
    }
    Ok((corrupt, offline))
}

fn call(client: &mut Client, leader: i32, request: &SalvagePartitionRequest) -> Result<SalvagePartitionResponse> {
    let response = client.call(leader, request);
    let checked = response.and_then(|it| check_with(it.error_code, it.error_message.clone()).map(|()| it));
    checked.with_context(|| format!("{}-{}", request.topic, request.partition))
}

/// The unreadable offsets, and the consequences to which they refer by number.
fn tables(corrupt: &[CorruptPartition]) -> (Table, Table) {
    let (mut rows, mut consequences) = (Vec::new(), Vec::new());
    for CorruptPartition { request, found, .. } in corrupt {
        let mut add = |offsets: &OffsetRange, result: &str, content: &str, note: Option<usize>| {
            let count = offsets.end - offsets.first;
            rows.push(row![request.topic, request.partition, offsets.first, count, result, note, content]);
        };
        found.restored.iter().for_each(|offsets| add(offsets, "restored", "every record is kept", None));
        for (loss, record) in found.losses.iter().flat_map(|loss| loss.records.iter().map(move |it| (loss, it))) {
            if !consequences.contains(&&record.consequence) {
                consequences.push(&record.consequence);
            }
            let note = consequences.iter().position(|it| **it == record.consequence).map(|at| at + 1);
            add(&loss.offsets, "lost", &record.content, note);
        }
    }
    let notes = (1..).zip(consequences).map(|(note, text)| row![note, text]);
    let columns = &["topic", "partition", "first_offset", "offsets", "result", "note", "content"];
    (Table::new(columns, rows), Table::new(&["note", "consequence"], notes))
}
