//! What an authorizer costs: ringmill with ACLs and with Ranger, against ringmill with neither.
//!
//! The machine's speed drifts by more than the cost, so the three run side by side in short turns. Two processes of one
//! binary differ too, so the run is repeated with new ones, and the error is estimated from the repeats.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::broker::secured::{Authorizer, Secured};
use super::broker::{Broker, Launch};
use super::load::{Load, Pace, Plan};
use super::metric::{Figures, Metric};
use super::rules;
use super::traffic::Traffic;

const VARIANTS: [Authorizer; 3] = [Authorizer::None, Authorizer::Acls, Authorizer::Ranger];
const REPEATS: usize = 12;
/// Student's t for 95% and `REPEATS - 1` degrees of freedom.
const STUDENT: f64 = 2.201;
const TURN: Duration = Duration::from_millis(100);
/// Every order once, so that each variant has every position, and follows each other one, equally often.
const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [1, 2, 0], [2, 0, 1], [0, 2, 1], [2, 1, 0], [1, 0, 2]];

/// Records for each second, and for each CPU-second.
type Rates = [f64; 2];

/// Each variant is measured for about half of `time` in each repeat. Also returns the error margins, as a sentence.
pub fn measure(launch: Launch, traffic: &Traffic, time: Duration, room: u64) -> Result<(Figures, String)> {
    let cycles = (time / 2).div_duration_f64(TURN * ORDERS.len() as u32).ceil() as usize;
    let repeats =
        (0..REPEATS).map(|repeat| run_variants(launch, traffic, repeat, cycles, room)).collect::<Result<Vec<_>>>()?;
    let over_repeats =
        |figure: &dyn Fn(&[Rates; 3]) -> f64| mean_and_margin(&repeats.iter().map(figure).collect::<Vec<_>>());
    let mut figures = Figures::from([
        (Metric::RecordsPerSecond, over_repeats(&|rates| rates[0][0]).0),
        (Metric::RecordsPerCpuSecond, over_repeats(&|rates| rates[0][1]).0),
    ]);
    let mut margins = Vec::new();
    for (metric, variant, rate) in
        [(Metric::AclCost, 1, 0), (Metric::AclCpuCost, 1, 1), (Metric::RangerCost, 2, 0), (Metric::RangerCpuCost, 2, 1)]
    {
        let (cost, margin) = over_repeats(&|rates| 1.0 - rates[variant][rate] / rates[0][rate]);
        figures.insert(metric, cost);
        margins.push(format!("{:.1}% +-{:.1}", cost * 100.0, margin * 100.0));
    }
    Ok((figures, format!("the costs with 95% margins from {REPEATS} repeats are {}.", margins.join(", "))))
}

/// The margin is for 95% with [`REPEATS`] values.
fn mean_and_margin(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    (mean, STUDENT * (variance / count).sqrt())
}

struct Variant<'a> {
    load: Load,
    /// The bytes that it may still store.
    room: u64,
    broker: Broker<'a>,
    records: u64,
    took: Duration,
}

impl<'a> Variant<'a> {
    fn start(launch: Launch<'a>, authorizer: Authorizer, traffic: &Traffic, room: u64) -> Result<Self> {
        let mut broker = Launch { secured: Some(Secured::Login(authorizer)), ..launch }.start()?;
        let endpoint = broker.endpoint();
        let prepare = || {
            if authorizer == Authorizer::Acls {
                rules::create_acls(endpoint.address)?;
            }
            endpoint
                .secured_listener
                .iter()
                .filter(|_| authorizer != Authorizer::None)
                .try_for_each(rules::await_enforcement)?;
            Load::through(endpoint.address, endpoint.secured_listener.as_ref(), traffic)
        };
        let load = prepare().map_err(|error| broker.explain(error))?;
        Ok(Self { load, room, broker, records: 0, took: Duration::ZERO })
    }

    fn take_turn(&mut self) -> Result<()> {
        let start = Instant::now();
        let plan = Plan { bytes: self.room, ..Plan::new(Pace::Flood, TURN) };
        let work = self.load.run(plan).map_err(|error| self.broker.explain(error))?.acknowledged;
        (self.records, self.room) = (self.records + work.records, self.room.saturating_sub(work.bytes));
        self.took += start.elapsed();
        Ok(())
    }
}

/// The rates of the [`VARIANTS`]. CPU time includes what each does during the others' turns.
fn run_variants(launch: Launch, traffic: &Traffic, repeat: usize, cycles: usize, room: u64) -> Result<[Rates; 3]> {
    let places = ORDERS[repeat % ORDERS.len()];
    let start = |&place: &usize| Variant::start(launch, VARIANTS[place], traffic, room / 3);
    let mut variants = places.iter().map(start).collect::<Result<Vec<_>>>()?;
    let cycle = |variants: &mut [Variant]| ORDERS.as_flattened().iter().try_for_each(|&it| variants[it].take_turn());
    cycle(&mut variants)?;
    let mut cpu_before = Vec::new();
    for variant in &mut variants {
        (variant.records, variant.took) = (0, Duration::ZERO);
        cpu_before.push(variant.broker.process().cpu_time()?);
    }
    // A cycle that ran out of disk halfway would be unfair, so none begins unless two like the first would fit.
    let needed = variants.iter().map(|variant| 2 * (room / 3 - variant.room)).max().unwrap_or(0);
    for _ in 0..cycles {
        if variants.iter().all(|variant| variant.room >= needed) {
            cycle(&mut variants)?;
        }
    }
    let mut rates = [Rates::default(); 3];
    for ((variant, before), place) in variants.iter().zip(cpu_before).zip(places) {
        ensure!(variant.records > 0, "no record got through, or --disk-gb is too small");
        let cpu = variant.broker.process().cpu_time()? - before;
        rates[place] = [variant.took, cpu].map(|time| variant.records as f64 / time.as_secs_f64());
    }
    variants.iter_mut().try_for_each(|variant| variant.load.audit())?;
    Ok(rates)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_margin_follows_the_spread_of_the_repeats() {
        assert_eq!(mean_and_margin(&[0.5; REPEATS]), (0.5, 0.0));
        let (mean, margin) = mean_and_margin([[0.0, 2.0]; REPEATS / 2].as_flattened());
        assert!(mean == 1.0 && (margin - 0.6636).abs() < 1e-3, "{mean} {margin}");
    }
}
