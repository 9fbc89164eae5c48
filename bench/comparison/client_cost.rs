//! What a client pays because each of ringmill's cores is a broker to it.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};

use super::Comparison;
use super::kafka_tools::{check_stored, tool};
use super::program::{self, ProgramRun};
use super::targets::{Target, Targets};
use crate::environment::Environment;
use crate::kind::{Client, Kind};
use crate::metric::{Figures, Metric};
use crate::results::Measured;
use crate::suite::Side;
use crate::topic::Topic;

const KEYS: u32 = 1_000_000;
const VALUE_BYTES: usize = 200;

struct Sender {
    client: Client,
    topic: Topic,
    rate: u32,
    /// In each turn.
    records: u32,
    sent: u32,
}

pub fn run(targets: &mut Targets, sides: &[Side]) -> Result<Vec<Measured>> {
    let env = targets.env;
    let mut comparison = Comparison::open(targets, sides, |side, target, measured| {
        let Kind::ClientCost { client, partitions, rate, .. } = side.kind else {
            unreachable!("the sides are of one kind")
        };
        let topic = Topic::create(target.endpoint.address, partitions.into(), 1, &[])?;
        let records = rate.checked_mul(env.options.seconds).context("a turn has too many records")?;
        let mut sender = Sender { client, topic, rate, records, sent: 0 };
        // librdkafka reports its requests only in a debug log, which costs it CPU, so they are counted in this turn
        // only.
        let ran = sender.send(env, target, true)?;
        if let Client::Librdkafka = client {
            let requests = ran.output.matches("Sent ProduceRequest").count() as f64;
            measured.add(Figures::from([(Metric::ClientRequests, requests / f64::from(env.options.seconds))]));
        }
        Ok(sender)
    })?;
    comparison.repeat(
        "turn",
        |_| true,
        |sender, target, measured| {
            let ran = sender.send(env, target, false)?;
            let cpu = ran.cpu_seconds / f64::from(sender.records);
            let mut figures =
                Figures::from([(Metric::ClientThreads, ran.threads_max as f64), (Metric::ClientCpuPerRecord, cpu)]);
            if let Client::Java = sender.client {
                let requests = ran.number("producer-metrics:request-total", -1)?;
                figures.insert(Metric::ClientRequests, requests / f64::from(env.options.seconds));
            }
            measured.add(figures);
            Ok(())
        },
    )?;
    comparison.close(|sender, target, _| target.clear(|| sender.topic.delete()))
}

impl Sender {
    fn send(&mut self, env: &Environment, target: &Target, logs: bool) -> Result<ProgramRun> {
        let Self { rate, records, .. } = *self;
        let ran = match self.client {
            Client::Java => {
                let flags = format!(
                    "--num-records {records} --throughput {rate} --record-size {VALUE_BYTES} --print-metrics \
                     --key-distribution random --record-key-range {KEYS}"
                );
                tool(env, target, "ProducerPerformance", &self.topic, &flags)?.0
            }
            Client::Librdkafka => self.send_by_kcat(env, target, logs).context("this workload needs kcat")?,
        };
        self.sent = self.sent.saturating_add(records);
        check_stored(&self.topic, self.sent).map(|()| ran)
    }

    fn send_by_kcat(&self, env: &Environment, target: &Target, logs: bool) -> Result<ProgramRun> {
        let mut command = env.scratch.command("kcat")?;
        command.args(["-P", "-K:", "-Xenable.idempotence=true", "-t", &self.topic.name]);
        command.args(["-b", &target.endpoint.address.to_string()]).args(logs.then_some("-dprotocol"));
        let (mut rng, mut fed, value) = (fastrand::Rng::with_seed(0), 0, "v".repeat(VALUE_BYTES));
        let mut feed = |time: Duration| {
            let (due, mut lines) = (self.records.min((time.as_secs_f64() * f64::from(self.rate)) as u32), Vec::new());
            (fed..due).for_each(|_| _ = writeln!(lines, "{}:{value}", rng.u32(..KEYS)));
            (std::mem::replace(&mut fed, due) < self.records).then_some(lines)
        };
        program::run(env.scratch, &mut command, Some(&mut feed))
    }
}
