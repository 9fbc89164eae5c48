//! Matches the controller's results to the items of a request.

use std::hash::Hash;

use super::code::ApiError;
use crate::cluster::controller::{ChangeResults, ControllerError};
use crate::cluster::metadata::Image;
use crate::model::{Map, PartitionId};

/// Sends the controller those `changes` that have not failed yet. A subject that is named twice is rejected, and gets
/// one result.
pub async fn by_subject<S: Hash + Eq, C, T: Clone, F: Future<Output = Result<ChangeResults<T>, ControllerError>>>(
    changes: impl Iterator<Item = (S, Result<C, ApiError>)>,
    call: impl FnOnce(Vec<C>) -> F,
) -> impl Iterator<Item = (S, Result<T, ApiError>)> {
    let mut once = Map::<S, Result<C, ApiError>>::default();
    for (subject, change) in changes {
        once.entry(subject).and_modify(|first| *first = Err(ControllerError::duplicate().into())).or_insert(change);
    }
    let mut sent = Vec::new();
    let checked: Vec<_> = once.into_iter().map(|(subject, change)| (subject, change.map(|it| sent.push(it)))).collect();
    let count = sent.len();
    let results = if count == 0 { Ok(Vec::new()) } else { call(sent).await };
    let mut results = results.unwrap_or_else(|error| vec![Err(error); count]).into_iter();
    checked.into_iter().map(move |(subject, check)| {
        (subject, check.and_then(|()| Ok(results.next().expect("the controller answers each change")?)))
    })
}

fn zip_results<S: Hash + Eq, T: Clone>(
    subjects: Vec<S>,
    results: Result<ChangeResults<T>, ControllerError>,
) -> impl Iterator<Item = (S, Result<T, ControllerError>)> {
    let results = results.unwrap_or_else(|error| vec![Err(error); subjects.len()]);
    subjects.into_iter().zip(results).collect::<Map<_, _>>().into_iter()
}

/// For each topic, the result for each of its partitions.
type ByPartition = Map<String, Map<i32, Result<(), ControllerError>>>;

/// Sends the controller those `requested` partitions whose topics exist. If one is named twice, the last mention wins.
/// If the whole call fails, that error is returned first, and is also each partition's result.
pub async fn by_partition<T, F: Future<Output = Result<ChangeResults<()>, ControllerError>>>(
    image: &Image,
    requested: impl Iterator<Item = (String, impl Iterator<Item = (i32, T)>)>,
    call: impl FnOnce(Vec<(PartitionId, T)>) -> F,
) -> (Result<(), ControllerError>, ByPartition) {
    let (mut topics, mut found) = (ByPartition::default(), Map::default());
    for (name, partitions) in requested {
        let (topic, entry) = (image.topic(&name), topics.entry(name));
        let (topic_index, results) = (entry.index(), entry.or_default());
        for (index, detail) in partitions {
            results.insert(index, Err(ControllerError::UnknownTopic));
            found.extend(topic.map(|topic| ((topic_index, PartitionId { topic: topic.id, index }), detail)));
        }
    }
    let keys: Vec<_> = found.keys().copied().collect();
    let results = call(found.into_iter().map(|((_, id), detail)| (id, detail)).collect()).await;
    let whole = results.as_ref().map(drop).map_err(ControllerError::clone);
    for ((topic_index, id), result) in zip_results(keys, results) {
        topics[topic_index].insert(id.index, result);
    }
    (whole, topics)
}
