//! A shard's lifecycle, and how shard 0 moves all shards through it in step.

use std::io;
use std::sync::Arc;

use super::{NodeError, PREDECESSOR_TIMEOUT};
use crate::cluster::driver;
use crate::cluster::metadata::Image;
use crate::config::Config;
use crate::host::mailbox::{self, Receiver, Sender, Subscriber};
use crate::host::{BackgroundJob, Host};
use crate::metrics::Registry;
use crate::model::ShardId;
use crate::replica::manager::{Limits, NodeShared, RecoveredShard};
use crate::security::Security;
use crate::server::shard::{self, Ports, ShardLinks};
use crate::storage::RecoveryError;

#[derive(Clone)]
pub struct ShardPlan {
    pub config: Arc<Config>,
    pub security: Arc<Security>,
    pub registry: Arc<Registry>,
    pub image: Arc<Image>,
    pub limits: Limits,
    pub node_shared: NodeShared,
    pub controller: driver::ControllerClient,
}

type Report = Result<(), NodeError>;

/// A shard reports the end of each step, and starts the next when it is told to. It stops when the channel closes.
struct ShardControl {
    proceed: Receiver<()>,
    reports: Sender<Report>,
}

impl ShardControl {
    async fn report_and_wait(&self) -> bool {
        self.reports.send(Ok(())).await.is_ok() && self.proceed.receive().await.is_ok()
    }
}

async fn run_shard(
    host: &Host,
    shard: ShardId,
    plan: ShardPlan,
    links: ShardLinks,
    images: Subscriber<Arc<Image>>,
    control: &ShardControl,
) -> Report {
    let ShardPlan { config, security, registry, image, limits, node_shared, controller } = plan;
    let ports = Ports::bind(host, &config, shard, PREDECESSOR_TIMEOUT).await?;
    let recovered =
        RecoveredShard::recover_journals(host, shard, config, image, limits, node_shared, controller).await?;
    if !control.report_and_wait().await {
        return Ok(());
    }
    let broker = recovered.open(images, security).await?;
    if control.report_and_wait().await {
        let (queries, stop) = (registry.register(shard), async { _ = control.proceed.receive().await });
        _ = control.reports.send(Ok(())).await;
        shard::serve(&broker, ports, links, queries, &limits, stop).await;
    }
    broker.shutdown().await.map_err(NodeError::Stop)
}

pub struct ShardThreads {
    proceed: Vec<Sender<()>>,
    reports: Vec<Receiver<Report>>,
}

impl ShardThreads {
    pub fn launch(
        host: &Host,
        plan: ShardPlan,
        images: Vec<Subscriber<Arc<Image>>>,
        launch: &dyn Fn(ShardId, BackgroundJob),
    ) -> Self {
        let mut threads = Self { proceed: Vec::new(), reports: Vec::new() };
        let links = ShardLinks::new(&plan.config, images.len());
        for (shard, images) in (0..).map(ShardId).zip(images) {
            let ((sender, proceed), (reports, report)) = (mailbox::queue(1), mailbox::queue(1));
            threads.proceed.push(sender);
            threads.reports.push(report);
            let (plan, links, control) = (plan.clone(), links.clone(), ShardControl { proceed, reports });
            let job: BackgroundJob = Box::new(move |host| {
                Box::pin(async move {
                    _ = control.reports.send(run_shard(&host, shard, plan, links, images, &control).await).await
                })
            });
            if shard == ShardId(0) { host.spawn_boxed(job(host.clone())) } else { launch(shard, job) }
        }
        threads
    }

    /// Takes every shard through recovery and the opening of its partitions. `between` runs between
    /// the two. They serve after [`Self::serve`].
    pub async fn open(&self, between: impl Future<Output = io::Result<()>>) -> Report {
        self.await_step().await?;
        between.await.map_err(RecoveryError::from)?;
        self.advance();
        self.await_step().await
    }

    /// Returns once every shard answers for its health and metrics.
    pub async fn serve(&self) -> Report {
        self.advance();
        self.await_step().await
    }

    fn advance(&self) {
        self.proceed.iter().for_each(|proceed| proceed.try_send(()));
    }

    async fn await_step(&self) -> Report {
        for (shard, reports) in (0..).map(ShardId).zip(&self.reports) {
            reports.receive().await.map_err(|_| NodeError::CoreNotStarted(shard))??;
        }
        Ok(())
    }

    /// Waits until every shard has ended.
    pub async fn stop(self) -> Report {
        drop(self.proceed);
        let mut result = Ok(());
        for reports in self.reports {
            while let Ok(report) = reports.receive().await {
                result = result.and(report);
            }
        }
        result
    }
}
