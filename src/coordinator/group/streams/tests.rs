//! Tests of topologies and of the sizes of their topics.

use super::internal_topics::{TopicProblem, configure};
use super::*;
use crate::protocol::wire::group::streams_group_heartbeat::{self as wire, CopartitionGroup, Subtopology, TopicInfo};

/// Reads `inputs -> outputs`. A name that starts with `r` is a repartition topic, one with `c` a changelog, and `=N`
/// fixes a partition count. `&` copartitions all inputs.
fn subtopology(id: usize, text: &str) -> Subtopology {
    let (inputs, outputs) = text.split_once("->").unwrap_or((text, ""));
    let info = |word: &str| {
        let (name, partitions) = word.split_once('=').unwrap_or((word, "0"));
        TopicInfo { name: name.into(), partitions: partitions.parse().unwrap(), ..Default::default() }
    };
    let starting = |text: &str, first| text.split(' ').filter(|it| it.starts_with(first)).map(info).collect::<Vec<_>>();
    let names = |topics: Vec<TopicInfo>| topics.into_iter().map(|topic| topic.name).collect::<Vec<_>>();
    let (source_topics, repartition_source_topics) = (names(starting(inputs, 's')), starting(inputs, 'r'));
    let all = CopartitionGroup {
        source_topics: (0..source_topics.len() as i16).collect(),
        repartition_source_topics: (0..repartition_source_topics.len() as i16).collect(),
        ..Default::default()
    };
    Subtopology {
        subtopology_id: id.to_string(),
        source_topics,
        repartition_source_topics,
        repartition_sink_topics: names(starting(outputs, 'r')),
        state_changelog_topics: starting(outputs, 'c'),
        copartition_groups: Vec::from_iter(inputs.contains('&').then_some(all)),
        ..Default::default()
    }
}

fn topology(texts: &[&str]) -> wire::Topology {
    wire::Topology { epoch: 0, subtopologies: texts.iter().enumerate().map(|(id, it)| subtopology(id, it)).collect() }
}

fn configured(texts: &[&str], existing: &[(&str, i32)]) -> Result<Vec<i32>, TopicProblem> {
    let count = |topic: &str| existing.iter().find(|(name, _)| *name == topic).map(|&(_, count)| count);
    configure(&Topology::parse(topology(texts)).unwrap(), &count).map(|sizes| sizes.tasks)
}

/// The topics to create, given that `s2`, `s3` and `s5` have as many partitions as their names say.
fn to_create(texts: &[&str]) -> String {
    match configured(texts, &[("s2", 2), ("s3", 3), ("s5", 5)]) {
        Err(TopicProblem::MissingInternal(topics)) => {
            topics.iter().map(|topic| format!("{}={}", topic.name, topic.partitions)).collect::<Vec<_>>().join(" ")
        }
        other => format!("{other:?}"),
    }
}

#[test]
fn an_internal_topic_gets_the_greatest_count_among_its_writers_inputs() {
    assert_eq!(to_create(&["s2 s3 -> ra ca", "ra -> cb"]), "ca=3 cb=3 ra=3");
    assert_eq!(to_create(&["rb -> ca", "ra s2 -> rb", "s5 -> ra"]), "ca=2 ra=5 rb=2", "ra had no count yet");
    assert_eq!(to_create(&["rb -> ca", "ra -> rb", "s5 -> ra"]), "ca=5 ra=5 rb=5");
    assert_eq!(to_create(&["s2 -> ra", "s5 -> ra", "ra"]), "ra=2");
    assert_eq!(to_create(&["s2 -> ra", "ra=7 -> rb ca", "rb"]), "ca=7 ra=7 rb=7");
    assert_eq!(to_create(&["s3 ra -> ra"]), "ra=3");
}

#[test]
fn copartitioned_topics_follow_a_source_or_a_given_count_or_else_the_largest() {
    assert_eq!(to_create(&["s5 -> ra", "ra & s2 -> ca"]), "ca=2 ra=2");
    assert_eq!(to_create(&["s5 -> ra rb", "ra & rb=4 -> ca"]), "ca=4 ra=4 rb=4");
    assert_eq!(to_create(&["s5 -> ra", "s2 -> rb", "ra & rb -> ca"]), "ca=5 ra=5 rb=5");
    assert!(to_create(&["s2 & s3"]).contains("s2 has 2 partitions and s3 has 3"));
    assert!(to_create(&["s5 -> ra", "ra=4 & s2"]).contains("ra has 4 partitions and s2 has 2"));
}

#[test]
fn a_group_is_ready_once_every_topic_has_the_right_count() {
    let texts = ["sa sb -> ra", "ra -> ca"];
    assert_eq!(configured(&texts, &[]), Err(TopicProblem::MissingSources("sa, sb".into())));
    assert_eq!(configured(&texts, &[("sa", 1), ("sb", 4), ("ra", 4), ("ca", 4)]), Ok(vec![4, 4]));
    let widened = configured(&texts, &[("sa", 6), ("sb", 4), ("ra", 4), ("ca", 4)]);
    assert_eq!(
        widened,
        Err(TopicProblem::IncorrectlyPartitioned("ra has 4 partitions, but the topology needs 6".into()))
    );
    let many = configured(&["sa sb sc sd se"], &[]);
    assert_eq!(many, Err(TopicProblem::MissingSources("sa, sb, sc and 2 more".into())));
}

#[test]
fn a_topology_that_could_never_run_is_refused() {
    let error = |topology| Topology::parse(topology).unwrap_err();
    for (texts, cause) in [
        (&["sa", "-> ca"][..], "the subtopology 1 reads no topic"),
        (&["sa -> ca=3"], "sets a changelog's partition count"),
        (&["sa -> ra", "ra=-1"], "negative partition count"),
        (&["sa", "sa"], "sa is read twice"),
        (&["sa", "ra"], "no source topic leads to the repartition topic ra"),
        (&["ra -> rb", "rb -> ra"], "no source topic leads"),
    ] {
        assert!(error(topology(texts)).contains(cause), "{texts:?}");
    }
    assert!(error(wire::Topology { epoch: -1, ..topology(&["sa"]) }).contains("epoch"));
    let with = |subtopologies| wire::Topology { epoch: 0, subtopologies };
    assert!(error(with(vec![subtopology(0, "sa"), subtopology(0, "sb")])).contains("twice"));
    let copartition_groups = subtopology(0, "sa & sb").copartition_groups;
    assert!(error(with(vec![Subtopology { copartition_groups, ..subtopology(0, "sa") }])).contains("does not read"));
}

#[test]
fn the_order_of_the_subtopologies_does_not_matter() {
    let texts: Vec<_> = (0..12).map(|number| format!("s{number}")).collect();
    let mut sent = topology(&texts.iter().map(String::as_str).collect::<Vec<_>>());
    let first = Topology::parse(sent.clone()).unwrap();
    sent.subtopologies.reverse();
    assert_eq!(Topology::parse(sent).unwrap().stored(), first.stored());
    assert_eq!((first.index_of("10"), first.reader_of("s2"), first.index_of("12")), (Some(10), Some(2), None));
}
