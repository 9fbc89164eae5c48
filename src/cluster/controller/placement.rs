//! Which brokers hold a new partition. Each choice goes to whoever has least of the topic, and among those to whoever has
//! least in all, so counts stay even for each topic and in total.

use std::ops::Add;

use super::Refusal;
use crate::cluster::metadata::{Image, Load, Node, PartitionState, Replicas, Standing};
use crate::model::BrokerId;

/// A count within the topic, and in the whole cluster.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Count(usize, usize);

const ONE: Count = Count(1, 1);

impl Add for Count {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Burden {
    leaders: Count,
    replicas: Count,
}

impl Burden {
    fn with(self, other: Self) -> Self {
        Self { leaders: self.leaders + other.leaders, replicas: self.replicas + other.replicas }
    }
}

/// A node, with what it has so far.
struct Site<'a> {
    node: &'a Node,
    burden: Burden,
    cores: Vec<(Burden, BrokerId)>,
    /// For each site, how many of this one's leaderships would fall to it.
    heirs: Vec<Count>,
}

impl<'a> Site<'a> {
    fn new(node: &'a Node, image: &Image, topic: &Load) -> Self {
        let count = |of: &dyn Fn(&Load) -> usize| Count(of(topic), of(image.load()));
        let burden = |broker| Burden {
            leaders: count(&|load| load.firsts(broker)),
            replicas: count(&|load| load.replicas(broker)),
        };
        let cores: Vec<_> = node.brokers().map(|broker| (burden(broker), broker)).collect();
        let heirs = image.nodes().map(|heir| count(&|load| load.successions(node.id, heir.id))).collect();
        Self { node, burden: cores.iter().fold(Burden::default(), |sum, core| sum.with(core.0)), cores, heirs }
    }

    fn is_live(&self) -> bool {
        self.node.standing == Standing::Live
    }

    fn take(&mut self, as_leader: bool) -> BrokerId {
        let added = Burden { leaders: if as_leader { ONE } else { Count::default() }, replicas: ONE };
        let rank = |burden: Burden| (as_leader.then_some(burden.leaders), burden.replicas);
        let (burden, broker) = self.cores.iter_mut().min_by_key(|core| rank(core.0)).expect("a node has a core");
        (*burden, self.burden) = (burden.with(added), self.burden.with(added));
        *broker
    }
}

/// The replicas of `partitions` new partitions, for a topic that has the `present` ones. As in Kafka, nodes that are
/// fenced count, but lead nothing.
pub fn place(
    image: &Image,
    present: &[PartitionState],
    partitions: usize,
    factor: usize,
) -> Result<Vec<Replicas>, Refusal> {
    let mut topic = Load::default();
    present.iter().for_each(|state| topic.count(&state.replicas, 1));
    let mut sites: Vec<_> = image.nodes().map(|node| Site::new(node, image, &topic)).collect();
    if factor > sites.len() {
        return Err(Refusal::InvalidReplicationFactor(format!(
            "a replication factor of {factor} needs as many nodes, and the cluster has {}; the cores of a node appear \
             as brokers, but count as one",
            sites.len()
        )));
    }
    if !sites.iter().any(Site::is_live) {
        return Err(Refusal::InvalidReplicationFactor("every node is fenced or leaving".into()));
    }
    // All leaders first, then all second replicas and so on, so that each round evens out what the last left uneven.
    let mut layout = vec![(Vec::new(), Replicas::new()); partitions];
    for round in 0..factor {
        for (chosen, replicas) in &mut layout {
            let site = if round == 0 { next_leader(&sites) } else { next_follower(&sites, chosen) };
            if let [leader] = chosen[..] {
                sites[leader].heirs[site] = sites[leader].heirs[site] + ONE;
            }
            chosen.push(site);
            replicas.push(sites[site].take(round == 0));
        }
    }
    Ok(layout.into_iter().map(|(_, replicas)| replicas).collect())
}

fn next_leader(sites: &[Site<'_>]) -> usize {
    let live = (0..sites.len()).filter(|&site| sites[site].is_live());
    live.min_by_key(|&site| sites[site].burden).expect("a node is live")
}

/// Another rack matters most, then being live. The second replica is the leader's heir, and heirs take turns.
fn next_follower(sites: &[Site<'_>], chosen: &[usize]) -> usize {
    let rank = |&site: &usize| {
        let rack = &sites[site].node.rack;
        let in_rack = chosen.iter().filter(|&&other| rack.is_some() && sites[other].node.rack == *rack).count();
        let inherited = (chosen.len() == 1).then(|| sites[chosen[0]].heirs[site]);
        (in_rack, !sites[site].is_live(), inherited, sites[site].burden.replicas)
    };
    let last = chosen[chosen.len() - 1];
    let others = (last..sites.len()).chain(0..last).filter(|site| !chosen.contains(site));
    others.min_by_key(rank).expect("there are as many nodes as replicas")
}
