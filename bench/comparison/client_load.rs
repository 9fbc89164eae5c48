//! A real producer with its default settings, on three replicas, at a share of its highest rate on Kafka.

use anyhow::{Context, Result};

use super::Comparison;
use super::kafka_tools::{check_stored, tool};
use super::program::{self, ProgramRun};
use super::targets::{Target, Targets};
use crate::environment::Environment;
use crate::kind::{Client, Kind};
use crate::metric::{Figures, Metric, quotients};
use crate::results::Measured;
use crate::suite::Side;
use crate::topic::Topic;
use crate::traffic::{NODES, Traffic};

const VALUE_BYTES: usize = 1024;
const RETENTION_MB: u64 = 2000;
/// A flood has this many records for each second of `--seconds`.
const FLOOD_RECORDS: u32 = 200_000;
/// A client that reaches less of its set rate was held back.
const RATE_SHARE_MIN: f64 = 0.95;
/// Both programs end with a line that has this, and whose numbers are at the places below.
const SUMMARY: &str = "records sent";
const RATE: isize = 1;
const MEAN_MS: isize = 2;
const P99_MS: isize = -2;

struct Sender<'a> {
    env: &'a Environment<'a>,
    client: Client,
    share: f64,
    /// The first side of each broker measures its highest rate.
    floods: bool,
    topic: Topic,
    sent: u32,
}

pub fn run(targets: &mut Targets, sides: &[Side]) -> Result<Vec<Measured>> {
    let env = targets.env;
    let mut comparison = Comparison::open(targets, sides, |side, target, _| {
        let Kind::ClientLoad { client, share } = side.kind else { unreachable!("the sides are of one kind") };
        let traffic = Traffic { replicas: NODES, retention_mb: Some(RETENTION_MB), ..Traffic::bulk() };
        let topic = Topic::create(target.endpoint.address, traffic.partitions, NODES, &traffic.topic_settings())?;
        let floods = sides.iter().find(|it| it.product == side.product).is_some_and(|it| it.name == side.name);
        let mut sender = Sender { env, client, share, floods, topic, sent: 0 };
        if !env.options.cold {
            sender.flood(target)?;
        }
        Ok(sender)
    })?;
    comparison.repeat(
        "flood",
        |sender| sender.floods,
        |sender, target, measured| sender.flood(target).map(|it| measured.add(it)),
    )?;
    let highest = comparison.highest_rate();
    comparison.repeat("paced", |_| true, |sender, target, measured| sender.pace(highest, target, measured))?;
    comparison.close(|sender, target, _| target.clear(|| sender.topic.delete()))
}

impl Sender<'_> {
    fn flood(&mut self, target: &Target) -> Result<Figures> {
        let (ran, _) = self.send(target, FLOOD_RECORDS * self.env.options.seconds, None)?;
        Ok(Figures::from([(Metric::RecordsPerSecond, ran.number(SUMMARY, RATE)?)]))
    }

    /// It lasts two turns, the first of which warms up the client.
    fn pace(&mut self, highest: f64, target: &Target, measured: &mut Measured) -> Result<()> {
        let rate = (highest * self.share).ceil() as u32;
        let records = rate.checked_mul(2 * self.env.options.seconds).context("a turn has too many records")?;
        let (ran, broker_cpu) = self.send(target, records, Some(rate))?;
        measured.overloaded |= ran.number(SUMMARY, RATE)? < f64::from(rate) * RATE_SHARE_MIN;
        measured.add(quotients([(Metric::CpuPerRecord, broker_cpu, Some(records.into()))]));
        measured.add(Figures::from([
            (Metric::Rate, rate.into()),
            (Metric::ClientMean, ran.number(SUMMARY, MEAN_MS)? / 1e3),
            (Metric::ClientP99, ran.number(SUMMARY, P99_MS)? / 1e3),
        ]));
        Ok(())
    }

    /// The client's summary covers the second half of the records. Returns also the brokers' CPU time, for all of them.
    fn send(&mut self, target: &Target, records: u32, rate: Option<u32>) -> Result<(ProgramRun, Option<f64>)> {
        let (env, warm_up, rate) = (self.env, records / 2, rate.map_or(-1, i64::from));
        let ran = match self.client {
            Client::Java => {
                let flags = format!(
                    "--num-records {records} --warmup-records {warm_up} --record-size {VALUE_BYTES} --throughput {rate}"
                );
                tool(env, target, "ProducerPerformance", &self.topic, &flags)?
            }
            Client::Librdkafka => {
                let mut command = env.scratch.command("python3")?;
                command.args(["-c", include_str!("librdkafka_producer.py")]);
                command.args([&target.endpoint.address.to_string(), &self.topic.name]);
                command.args(format!("{records} {warm_up} {VALUE_BYTES} {rate}").split(' '));
                program::run_against(env.scratch, &mut command, &target.endpoint)
                    .context("this workload needs python3 with confluent-kafka")?
            }
        };
        self.sent = self.sent.checked_add(records).context("the workload has too many records")?;
        check_stored(&self.topic, self.sent).map(|()| ran)
    }
}
