//! The records of groups, for the fuzz target `snapshots`.

use std::rc::Rc;

use super::record::{ConsumerGroupRecord, GroupRecord};
use super::share::ShareGroupRecord;
use super::streams::StreamsGroupRecord;
use super::{GroupShared, Groups};
use crate::config::Config;
use crate::coordinator::runtime::CoordinatorStateMachine;
use crate::host::Budget;
use crate::model::{ProducerEpoch, ProducerId};
use crate::protocol::record::Marker;
use crate::protocol::wire::arbitrary::Arbitrary;
use crate::testing::fuzz::{Part, joined, pieces};

fn seeds() -> Vec<Vec<u8>> {
    let rng = &mut fastrand::Rng::with_seed(1);
    let one_of_each = |_| {
        let consumer = [
            ConsumerGroupRecord::Epoch(Arbitrary::arbitrary(rng)),
            ConsumerGroupRecord::TargetEpoch(Arbitrary::arbitrary(rng)),
            ConsumerGroupRecord::Member("m".into(), Arbitrary::arbitrary(rng)),
            ConsumerGroupRecord::Target("m".into(), Arbitrary::arbitrary(rng)),
            ConsumerGroupRecord::Current("m".into(), Arbitrary::arbitrary(rng)),
            ConsumerGroupRecord::Pattern("t.*".into(), Arbitrary::arbitrary(rng)),
        ];
        let share = [
            ShareGroupRecord::Epoch(Arbitrary::arbitrary(rng)),
            ShareGroupRecord::Member("m".into(), Arbitrary::arbitrary(rng)),
            ShareGroupRecord::Current("m".into(), Arbitrary::arbitrary(rng)),
            ShareGroupRecord::State(Default::default(), Some(Default::default())),
        ];
        let offset = GroupRecord::Offset { topic: "t".into(), partition: 0, value: Arbitrary::arbitrary(rng) };
        let changes = [offset, GroupRecord::Classic(Arbitrary::arbitrary(rng))]
            .into_iter()
            .chain(consumer.map(GroupRecord::Consumer))
            .chain(StreamsGroupRecord::one_of_each(rng).map(GroupRecord::Streams))
            .chain(share.map(GroupRecord::Share));
        joined(changes.map(|change| change.encode("g")).flat_map(|(key, value)| [key, value.unwrap_or_default()]))
    };
    (0..4).map(one_of_each).collect()
}

/// The pieces are keys and values, and an empty value is a tombstone. Every third record belongs to a transaction.
pub fn changes() -> Part {
    let config = std::sync::Arc::new(Config::load(None, &[]).unwrap().0);
    Part::new("the records of groups", seeds, move |input| {
        let (mut groups, mut pieces) =
            (Groups::new(&Rc::new(GroupShared::new(config.clone(), Budget::new(1 << 20)))), pieces(input));
        let (producer, epoch) = (ProducerId(1), ProducerEpoch(0));
        let records = std::iter::from_fn(|| Some((pieces.next()?, pieces.next().filter(|value| !value.is_empty()))));
        for (number, (key, value)) in records.enumerate() {
            let Ok(Some((id, change))) = GroupRecord::decode(key, value) else { return false };
            // An old version may lack fields of the one that we write, so the encoding is stable only from the second
            // round on.
            let encoded = change.encode(&id);
            let (_, again) =
                GroupRecord::decode(&encoded.0, encoded.1.as_deref()).unwrap().expect("it is of the same kind");
            assert_eq!(again.encode(&id), encoded);
            let replayed = if number % 3 == 2 { groups.replay_pending(producer, key, value) } else { Ok(()) };
            replayed.and(groups.replay(key, value)).expect("it was decoded");
        }
        groups.replay_marker(Marker { producer, epoch, is_commit: true, coordinator_epoch: 0 }, None);
        groups.list().for_each(drop);
        true
    })
}
