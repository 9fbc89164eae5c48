//! Times each request in a closed loop on one connection.

use std::mem;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;

use super::targets::{Target, Targets};
use super::{Comparison, Participant, counters};
use crate::client::TIMEOUT;
use crate::kind::Kind;
use crate::metric::{Figures, Metric, quotients};
use crate::requests::{self, Case, Cycle, Fixture};
use crate::results::Measured;
use crate::suite::Side;
use crate::warm_up::WarmUpResult;

/// A turn takes this part of `--seconds`.
const TURN_DIVISOR: u32 = 10;
/// A broker has finished the work that follows its responses once it uses so little CPU for this long.
const IDLE_CPU: f64 = 0.1;
const IDLE_TIME: Duration = Duration::from_millis(20);

/// A request's name, and its sides. A request that fails leaves the others to be measured.
type Timed = (&'static str, Result<Vec<Measured>>);

pub fn run(targets: &mut Targets, sides: &[Side]) -> Result<Vec<Timed>> {
    let Kind::Requests { only, .. } = &sides[0].kind else { unreachable!("it was chosen by its kind") };
    let mut comparison = Comparison::open(targets, sides, |side, target, _| {
        let Kind::Requests { size, .. } = side.kind else { unreachable!("the sides are of one kind") };
        Fixture::create(&target.endpoint, size.into())
    })?;
    let chosen = requests::cases().filter(|(name, _)| only.is_empty() || only.iter().any(|it| it == name));
    let timed = chosen.map(|case| {
        let outcome = compare(&mut comparison, case);
        let take = |Participant { target, measured, .. }: &mut Participant<Fixture>| {
            let fresh = Measured { cold: target.is_cold, ..Measured::new(&measured.side, measured.product) };
            mem::replace(measured, fresh)
        };
        let sides = comparison.participants.iter_mut().map(take).collect();
        (case.0, outcome.map(|()| sides))
    });
    Ok(timed.collect())
}

fn compare(comparison: &mut Comparison<Fixture>, (name, prepare): Case) -> Result<()> {
    let env = comparison.env;
    comparison.round(
        &format!("{name}, warming up"),
        |_| true,
        |fixture, target, measured| {
            let (warm_up, mut cycle) = (env.warm_up(measured.product).halved(), prepare(fixture)?);
            let round =
                || Ok(Some(measure(fixture, &mut cycle, target, warm_up.round)?[&Metric::CpuPerRequest].recip()));
            measured.cold |= warm_up.run(round)? == WarmUpResult::CutShort;
            Ok(())
        },
    )?;
    comparison.repeat(
        name,
        |_| true,
        |fixture, target, measured| {
            let mut cycle = prepare(fixture)?;
            await_idle(target)?;
            measure(fixture, &mut cycle, target, env.options.turn() / TURN_DIVISOR).map(|it| measured.add(it))
        },
    )
}

/// The round trip of a cycle with several requests is their mean.
fn measure(fixture: &mut Fixture, cycle: &mut Cycle, target: &Target, time: Duration) -> Result<Figures> {
    let (mut round_trips, sent_before) = (Histogram::<u64>::new(3)?, fixture.requests_sent);
    let ((), usage) = counters::during(&target.endpoint.processes, None, || {
        let start = Instant::now();
        while round_trips.is_empty() || start.elapsed() < time {
            let (began, sent) = (Instant::now(), fixture.requests_sent);
            cycle(fixture)?;
            round_trips.record(began.elapsed().as_nanos() as u64 / (fixture.requests_sent - sent))?;
        }
        await_idle(target)
    })?;
    Ok(quotients([
        (Metric::CpuPerRequest, usage.broker_cpu, Some((fixture.requests_sent - sent_before) as f64)),
        (Metric::P50, Some(round_trips.value_at_quantile(0.5) as f64), Some(1e9)),
    ]))
}

fn await_idle(target: &Target) -> Result<()> {
    let start = Instant::now();
    loop {
        let ((), usage) = counters::during(&target.endpoint.processes, None, || {
            thread::sleep(IDLE_TIME);
            Ok(())
        })?;
        if usage.broker_cpu.is_none_or(|cpu| cpu < usage.time * IDLE_CPU) {
            return Ok(());
        }
        ensure!(start.elapsed() < TIMEOUT, "the broker is still busy {TIMEOUT:?} after its last response");
    }
}
