//! Pairs what the controller decided with what a request asked.

use std::hash::Hash;

use super::code::Failure;
use crate::cluster::controller::{Outcomes, Refusal};
use crate::cluster::metadata::Image;
use crate::model::{Map, PartitionId};

/// Has the controller decide on those `changes` that have not failed yet. A subject that is named twice is refused, and
/// answered once.
pub async fn by_subject<S: Hash + Eq, C, T: Clone, F: Future<Output = Result<Outcomes<T>, Refusal>>>(
    changes: impl Iterator<Item = (S, Result<C, Failure>)>,
    call: impl FnOnce(Vec<C>) -> F,
) -> impl Iterator<Item = (S, Result<T, Failure>)> {
    let mut once = Map::<S, Result<C, Failure>>::default();
    for (subject, change) in changes {
        once.entry(subject).and_modify(|first| *first = Err(Refusal::repeated().into())).or_insert(change);
    }
    let mut sent = Vec::new();
    let checked: Vec<_> = once.into_iter().map(|(subject, change)| (subject, change.map(|it| sent.push(it)))).collect();
    let count = sent.len();
    let outcomes = if count == 0 { Ok(Vec::new()) } else { call(sent).await };
    let mut outcomes = outcomes.unwrap_or_else(|refusal| vec![Err(refusal); count]).into_iter();
    checked.into_iter().map(move |(subject, check)| {
        (subject, check.and_then(|()| Ok(outcomes.next().expect("the controller answers each change")?)))
    })
}

fn answers<S: Hash + Eq, T: Clone>(
    subjects: Vec<S>,
    outcomes: Result<Outcomes<T>, Refusal>,
) -> impl Iterator<Item = (S, Result<T, Refusal>)> {
    let outcomes = outcomes.unwrap_or_else(|refusal| vec![Err(refusal); subjects.len()]);
    subjects.into_iter().zip(outcomes).collect::<Map<_, _>>().into_iter()
}

/// For each topic, the outcome for each of its partitions.
type ByPartition = Map<String, Map<i32, Result<(), Refusal>>>;

/// Has the controller decide on those of the `asked` partitions whose topics exist. Of one that is named twice, the last
/// mention counts. If the call fails as a whole, that is the first result, and also the outcome of each.
pub async fn by_partition<T, F: Future<Output = Result<Outcomes<()>, Refusal>>>(
    image: &Image,
    asked: impl Iterator<Item = (String, impl Iterator<Item = (i32, T)>)>,
    call: impl FnOnce(Vec<(PartitionId, T)>) -> F,
) -> (Result<(), Refusal>, ByPartition) {
    let (mut topics, mut found) = (ByPartition::default(), Map::default());
    for (name, partitions) in asked {
        let (topic, entry) = (image.topic(&name), topics.entry(name));
        let (place, outcomes) = (entry.index(), entry.or_default());
        for (index, detail) in partitions {
            outcomes.insert(index, Err(Refusal::UnknownTopic));
            found.extend(topic.map(|topic| ((place, PartitionId { topic: topic.id, index }), detail)));
        }
    }
    let places: Vec<_> = found.keys().copied().collect();
    let outcomes = call(found.into_iter().map(|((_, id), detail)| (id, detail)).collect()).await;
    let whole = outcomes.as_ref().map(drop).map_err(Refusal::clone);
    for ((place, id), outcome) in answers(places, outcomes) {
        topics[place].insert(id.index, outcome);
    }
    (whole, topics)
}
