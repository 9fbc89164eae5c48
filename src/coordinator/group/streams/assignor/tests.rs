use super::*;
use crate::config::Config;
use crate::coordinator::group::streams::tasks::ROLES;

struct TestMember {
    process: String,
    tags: Vec<KeyValue>,
    target: Tasks,
    offsets: Option<TaskOffsets>,
}

struct TestGroup {
    subtopologies: Vec<SubtopologySpec>,
    members: Vec<TestMember>,
    settings: StreamsSettings,
}

impl TestGroup {
    /// Takes the task counts of the stateful and of the stateless subtopologies.
    fn new(stateful: &[i32], stateless: &[i32], standby_replicas: usize) -> Self {
        let kinds = stateful.iter().map(|&it| (it, true)).chain(stateless.iter().map(|&it| (it, false)));
        let spec =
            |(id, (tasks, is_stateful)): (usize, _)| SubtopologySpec { id: id.to_string().into(), tasks, is_stateful };
        let (config, none) = (Config::load(None, &[]).unwrap().0, Default::default());
        let defaults =
            crate::config::ConfigLayers { file: &config, cluster: &none, node: &none }.streams_settings(&none);
        let settings = StreamsSettings { standby_replicas, ..defaults };
        Self { subtopologies: kinds.enumerate().map(spec).collect(), members: Vec::new(), settings }
    }

    fn join(&mut self, process: &str) -> &mut TestMember {
        self.members.push(TestMember {
            process: process.into(),
            tags: Vec::new(),
            target: Tasks::new(),
            offsets: None,
        });
        self.members.last_mut().unwrap()
    }

    /// Returns how many active tasks went to another member.
    fn assign(&mut self) -> usize {
        let specs = self.members.iter().map(|it| MemberSpec {
            process: &it.process,
            tags: &it.tags,
            previous: &it.target,
            offsets: it.offsets.as_ref(),
        });
        let targets = assign(&self.subtopologies, &specs.collect::<Vec<_>>(), &self.settings);
        let mut moved = 0;
        for (member, target) in self.members.iter_mut().zip(targets) {
            moved += member.target.difference(&target).filter(|(role, _)| *role == Role::Active).count();
            member.target = target;
        }
        self.check();
        moved
    }

    fn check(&self) {
        let processes: BTreeSet<_> = self.members.iter().map(|member| &member.process).collect();
        for SubtopologySpec { id, tasks, is_stateful } in &self.subtopologies {
            for id in (0..*tasks).map(|partition| TaskId { subtopology: id.clone(), partition }) {
                let holders = ROLES.map(|role| self.holders(role, &id));
                let [active, standby, warmup] = holders.each_ref().map(Vec::len);
                let wanted = if *is_stateful { self.settings.standby_replicas } else { 0 };
                assert_eq!((active, standby), (1, wanted.min(processes.len() - 1 - warmup)), "{id:?}");
                let distinct: BTreeSet<_> = holders.iter().flatten().map(|member| &member.process).collect();
                assert_eq!(distinct.len(), active + standby + warmup, "a process holds {id:?} twice");
            }
        }
        assert!(self.counts(Role::Warmup).iter().sum::<usize>() <= self.settings.warmup_replicas);
    }

    fn holders(&self, role: Role, id: &TaskId) -> Vec<&TestMember> {
        self.members.iter().filter(|member| member.target.contains(&(role, id.clone()))).collect()
    }

    fn tasks(&self, member: usize, role: Role) -> Vec<TaskId> {
        self.members[member].target.iter().filter(|(it, _)| *it == role).map(|(_, id)| id.clone()).collect()
    }

    fn counts(&self, role: Role) -> Vec<usize> {
        (0..self.members.len()).map(|member| self.tasks(member, role).len()).collect()
    }

    /// Each member that reports offsets has this lag in its warm-up tasks.
    fn report(&mut self, lag: i64) {
        for member in &mut self.members {
            let warmups = member.target.iter().filter(|(role, _)| *role == Role::Warmup);
            let sums = |offset| warmups.clone().map(|(_, id)| (id.clone(), offset)).collect();
            let offsets = TaskOffsets { positions: sums(5), ends: sums(5 + lag) };
            member.offsets = member.offsets.as_ref().and(Some(offsets));
        }
    }
}

#[test]
fn each_subtopology_is_spread_over_the_members_and_over_their_processes() {
    let mut group = TestGroup::new(&[4], &[4], 0);
    group.join("a");
    group.assign();
    group.join("b");
    assert_eq!(group.assign(), 4);
    let subtopologies: Vec<_> = group.tasks(1, Role::Active).iter().map(|id| id.subtopology.to_string()).collect();
    assert_eq!(subtopologies, ["0", "0", "1", "1"]);

    let mut group = TestGroup::new(&[2], &[], 0);
    ["a", "a", "b", "b"].into_iter().for_each(|process| _ = group.join(process));
    group.assign();
    assert_eq!(group.counts(Role::Active), [1, 0, 1, 0]);
}

#[test]
fn a_standby_takes_over() {
    let mut group = TestGroup::new(&[6], &[], 1);
    ["a", "b", "c"].into_iter().for_each(|process| _ = group.join(process).offsets.insert(TaskOffsets::default()));
    group.assign();
    assert_eq!((group.counts(Role::Active), group.counts(Role::Standby)), (vec![2; 3], vec![2; 3]));
    let had = [0, 1].map(|member| [Role::Active, Role::Standby].map(|role| group.tasks(member, role)).concat());
    group.members.pop();
    assert_eq!(group.assign(), 0);
    assert!((0..2).all(|member| group.tasks(member, Role::Active).iter().all(|id| had[member].contains(id))));
}

#[test]
fn a_stateful_task_moves_only_after_its_warmup_and_few_warm_up_at_once() {
    let mut group = TestGroup::new(&[6], &[2], 0);
    group.join("a");
    group.assign();
    group.join("b").offsets = Some(TaskOffsets::default());
    group.assign();
    assert_eq!(group.counts(Role::Warmup), [0, 2]);
    assert!(group.tasks(1, Role::Active).iter().all(|id| &*id.subtopology == "1"));
    let warming = group.tasks(1, Role::Warmup);
    group.report(10_001);
    assert_eq!((group.assign(), group.tasks(1, Role::Warmup)), (0, warming.clone()));
    group.report(10_000);
    assert_eq!(group.assign(), 2);
    assert!(warming.iter().all(|id| group.tasks(1, Role::Active).contains(id)));
    group.report(0);
    group.assign();
    assert_eq!((group.counts(Role::Active), group.counts(Role::Warmup)), (vec![4, 4], vec![0, 0]));
}

#[test]
fn a_task_moves_at_once_within_a_process_or_if_no_warmup_is_possible() {
    for (process, reports, warmup_replicas) in [("a", true, 2), ("b", false, 2), ("b", true, 0)] {
        let mut group = TestGroup::new(&[4], &[], 0);
        group.settings.warmup_replicas = warmup_replicas;
        group.join("a");
        group.assign();
        group.join(process).offsets = reports.then(TaskOffsets::default);
        assert_eq!(group.assign(), 2);
    }
}

#[test]
fn a_restarted_process_gets_the_tasks_whose_state_it_has() {
    let mut group = TestGroup::new(&[6], &[], 0);
    group.settings.warmup_replicas = 0;
    ["a", "b"].into_iter().for_each(|process| _ = group.join(process));
    group.assign();
    let had = group.tasks(1, Role::Active);
    group.members.pop();
    group.assign();
    let positions = had.iter().map(|id| (id.clone(), 7)).collect();
    group.join("b").offsets = Some(TaskOffsets { positions, ..Default::default() });
    group.assign();
    assert_eq!(group.tasks(1, Role::Active), had);
}

#[test]
fn standbys_go_to_other_zones_even_if_they_have_to_move() {
    let mut group = TestGroup::new(&[8], &[], 1);
    for (process, zone) in [("a", "x"), ("b", "x"), ("c", "y"), ("d", "y")] {
        group.join(process).tags = vec![KeyValue { key: "zone".into(), value: zone.into() }];
    }
    group.assign();
    group.settings.rack_aware_tags = vec!["zone".into()];
    assert_eq!((group.assign(), group.counts(Role::Standby)), (0, vec![2; 4]));
    for id in (0..4).flat_map(|member| group.tasks(member, Role::Active)) {
        assert_ne!(group.holders(Role::Active, &id)[0].tags, group.holders(Role::Standby, &id)[0].tags);
    }
}

#[test]
fn random_groups_become_balanced_and_then_keep_their_active_tasks() {
    for seed in 0..200 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut counts = || (0..rng.usize(..3)).map(|_| rng.i32(1..9)).collect::<Vec<_>>();
        let mut group = TestGroup::new(&counts(), &counts(), seed as usize % 3);
        for _ in 0..10 {
            if group.members.len() > 1 && rng.u8(..3) == 0 {
                group.members.swap_remove(rng.usize(..group.members.len()));
            } else {
                group.join(&rng.u8(..4).to_string()).offsets = (rng.u8(..4) > 0).then(TaskOffsets::default);
            }
            group.assign();
            for round in 0.. {
                if group.counts(Role::Warmup).iter().all(|&count| count == 0) {
                    break;
                }
                assert!(round < 16, "seed {seed} does not settle");
                group.report(0);
                assert!(group.assign() > 0, "seed {seed} warmed up in vain");
            }
            let loads = group.counts(Role::Active);
            assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "seed {seed}: {loads:?}");
            assert_eq!(group.assign(), 0, "seed {seed}");
        }
    }
}
