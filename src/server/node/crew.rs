//! The life of a shard, and how shard 0 keeps all of them in step through it.

use std::sync::Arc;

use super::{NodeError, PREDECESSOR_PATIENCE};
use crate::cluster::driver;
use crate::cluster::metadata::Image;
use crate::config::Config;
use crate::coordinator::rpc::Post;
use crate::host::mailbox::{self, Receiver, Sender, Subscriber};
use crate::host::{Host, Job};
use crate::metrics::Registry;
use crate::model::ShardId;
use crate::replica::manager::{Limits, Recovered};
use crate::security::Security;
use crate::server::shard::{self, Ports};

#[derive(Clone)]
pub struct Plan {
    pub config: Arc<Config>,
    pub security: Arc<Security>,
    pub registry: Arc<Registry>,
    pub image: Arc<Image>,
    pub limits: Limits,
    pub controller: driver::Client,
}

type Report = Result<(), NodeError>;

/// A shard reports the end of each step, and takes the next when it is told to. When orders cease, it stops.
struct Link {
    orders: Receiver<()>,
    reports: Sender<Report>,
}

impl Link {
    async fn may_go_on(&self) -> bool {
        self.reports.send(Ok(())).await.is_ok() && self.orders.receive().await.is_ok()
    }
}

async fn live(
    host: &Host,
    shard: ShardId,
    plan: Plan,
    post: Post,
    images: Subscriber<Arc<Image>>,
    link: &Link,
) -> Report {
    let Plan { config, security, registry, image, limits, controller } = plan;
    let ports = Ports::bind(host, &config, shard, PREDECESSOR_PATIENCE).await?;
    let recovered = Recovered::journals(host, shard, config, image, limits.clone(), controller).await?;
    if !link.may_go_on().await {
        return Ok(());
    }
    let broker = recovered.open(images, security).await?;
    if link.may_go_on().await {
        let stop = async { _ = link.orders.receive().await };
        shard::serve(&broker, ports, post, registry.enrol(shard), &limits, stop).await;
    }
    broker.stop().await.map_err(NodeError::Stop)
}

pub struct Crew {
    orders: Vec<Sender<()>>,
    reports: Vec<Receiver<Report>>,
}

impl Crew {
    pub fn launch(host: &Host, plan: Plan, images: Vec<Subscriber<Arc<Image>>>, launch: &dyn Fn(ShardId, Job)) -> Self {
        let mut crew = Self { orders: Vec::new(), reports: Vec::new() };
        let post = Post::new(images.len());
        for (shard, images) in (0..).map(ShardId).zip(images) {
            let ((order, orders), (reports, report)) = (mailbox::queue(1), mailbox::queue(1));
            crew.orders.push(order);
            crew.reports.push(report);
            let (plan, post, link) = (plan.clone(), post.clone(), Link { orders, reports });
            let life: Job = Box::new(move |host| {
                Box::pin(
                    async move { _ = link.reports.send(live(&host, shard, plan, post, images, &link).await).await },
                )
            });
            if shard == ShardId(0) { host.spawn_boxed(life(host.clone())) } else { launch(shard, life) }
        }
        crew
    }

    /// Takes every shard through recovery and the opening of its partitions. They serve once told to go on.
    pub async fn open(&self) -> Report {
        self.await_step().await?;
        self.go_on();
        self.await_step().await
    }

    pub fn go_on(&self) {
        self.orders.iter().for_each(|orders| orders.offer(()));
    }

    async fn await_step(&self) -> Report {
        for (shard, reports) in (0..).map(ShardId).zip(&self.reports) {
            reports.receive().await.map_err(|_| NodeError::Unstarted(shard))??;
        }
        Ok(())
    }

    /// Waits until every shard has ended.
    pub async fn dismiss(self) -> Report {
        drop(self.orders);
        let mut outcome = Ok(());
        for reports in self.reports {
            while let Ok(report) = reports.receive().await {
                outcome = outcome.and(report);
            }
        }
        outcome
    }
}
