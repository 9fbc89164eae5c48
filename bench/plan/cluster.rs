//! Which cluster serves which workloads.

use anyhow::Result;

use super::{Run, jobs};
use crate::bench::broker::Launch;
use crate::bench::broker::cluster::Cluster;
use crate::bench::figures::Product;
use crate::bench::session::Session;
use crate::bench::workload::{Kind, Pattern, QUIET, Workload};
use crate::bench::{footprint, outage};

impl Run<'_> {
    /// ringmill starts afresh for each workload. Kafka's warm JVMs serve several, but the floods have their own: their
    /// idle partitions would be gone through in each of the followers' fetches, and ruin its latency.
    pub(super) fn start_and_drive_clusters(&mut self, launch: Launch) {
        let (product, workloads) = (launch.program.product(), self.cluster_workloads.clone());
        let floods = |workload: &Workload| workload.traffic().is_some_and(|it| matches!(it.pattern, Pattern::Flood));
        for group in workloads.chunk_by(|one, next| product == Product::Kafka && floods(one) == floods(next)) {
            let outcome = Cluster::start(launch).and_then(|mut cluster| {
                self.drive_cluster(&mut cluster, product, group).map_err(|error| cluster.explain(error))
            });
            let names: Vec<_> = group.iter().map(|workload| workload.name).collect();
            self.note_failure(product, &names.join(", "), outcome);
        }
    }

    fn drive_cluster(
        &mut self,
        cluster: &mut Cluster,
        product: Product,
        workloads: &[&'static Workload],
    ) -> Result<()> {
        let (jobs, mut session) = (jobs(workloads), Session::new(cluster.endpoint(), self.options.disk_bytes()));
        if !jobs.is_empty() {
            self.drive(session, product, &jobs)?;
        } else if product == Product::Kafka && !self.options.cold {
            self.warm_jvm(&mut session, &[("cluster-quiet", QUIET.replicated())])?;
        }
        let mut others = workloads.iter().filter(|workload| workload.traffic().is_none()).peekable();
        if product == Product::Kafka && others.peek().is_some() {
            // What it has stored would otherwise be recovered and handed over too, which ringmill is spared.
            cluster.clear()?;
        }
        others.try_for_each(|workload| self.measure_cluster(cluster, product, workload))
    }

    fn measure_cluster(&mut self, cluster: &mut Cluster, product: Product, workload: &Workload) -> Result<()> {
        eprintln!("{product}: {}", workload.name);
        let figures = match workload.kind {
            Kind::Outage(signal) => {
                let turns = outage::measure(cluster, signal)?;
                let each: Vec<_> = turns.iter().map(ToString::to_string).collect();
                self.results.details.push(format!("{product} in {}: {}.", workload.name, each.join("; ")));
                outage::figures(&turns)
            }
            Kind::ReplicatedPartitions { count } => footprint::replicated_partitions(cluster, count)?,
            kind => unreachable!("{kind:?} is traffic, or for one node"),
        };
        self.results.figures.insert((workload.name, product), figures);
        if self.options.cold && product == Product::Kafka {
            self.results.cold.insert((workload.name, product));
        }
        Ok(())
    }
}
