//! Plots of latency, as SVG.

use anyhow::Result;
use plotters::prelude::*;

use crate::metric::{Metric, grouped};
use crate::results::Measured;
use crate::suite::Product;

const SIZE: (u32, u32) = (560, 360);
const FONT: (&str, u32) = ("sans-serif", 15);

/// Percentiles are plotted by their number of nines, so that the tail has room.
pub fn percentiles(sides: &[Measured]) -> Result<Option<String>> {
    let points = |side: &Measured| side.quantiles.iter().map(|&(at, latency)| (-(1.0 - at).log10(), latency)).collect();
    let label = |&nines: &f64| format!("{:.*}%", (nines - 2.0).max(0.0) as usize, 100.0 - 100.0 * 0.1_f64.powf(nines));
    draw(sides, points, ["percentile", "latency"], &label)
}

pub fn sweep(sides: &[Measured]) -> Result<Option<String>> {
    draw(sides, |side| side.sweep.clone(), ["records per second", "p99"], &|&rate| grouped(rate))
}

/// A product keeps its hue. These are Okabe and Ito's, which the colour-blind can tell apart.
fn colour(product: Product, variant: usize) -> RGBColor {
    let shades = match product {
        Product::Ringmill => [RGBColor(0, 114, 178), RGBColor(86, 180, 233), RGBColor(0, 158, 115)],
        Product::Kafka => [RGBColor(213, 94, 0), RGBColor(230, 159, 0), RGBColor(204, 121, 167)],
        Product::Bare => [RGBColor(60, 60, 60), RGBColor(150, 150, 150), RGBColor(200, 200, 200)],
    };
    shades[variant % shades.len()]
}

/// Returns `None` if no side has a point.
fn draw(
    sides: &[Measured],
    points: impl Fn(&Measured) -> Vec<(f64, f64)>,
    [across, up]: [&str; 2],
    label: &dyn Fn(&f64) -> String,
) -> Result<Option<String>> {
    let is_valid = |&(x, y): &(f64, f64)| (0.0..1e12).contains(&x) && (1e-9..1e6).contains(&y);
    let lines: Vec<Vec<_>> = sides.iter().map(|side| points(side).into_iter().filter(is_valid).collect()).collect();
    let all = || lines.iter().flatten();
    let Some(right) = all().map(|point| point.0).reduce(f64::max) else { return Ok(None) };
    let (low, high) = all().fold((f64::MAX, 0.0_f64), |(low, high), point| (low.min(point.1), high.max(point.1)));
    let latencies = 10_f64.powf(low.log10().floor())..10_f64.powf(high.log10().floor() + 1.0);
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        area.fill(&WHITE)?;
        let mut builder = ChartBuilder::on(&area);
        builder.margin(12).margin_right(30).x_label_area_size(42).y_label_area_size(76);
        let mut chart = builder.build_cartesian_2d(0.0..right.max(1.0) * 1.02, latencies.log_scale())?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(across).y_desc(up).label_style(FONT).x_labels(5).max_light_lines(0).bold_line_style(BLACK.mix(0.1));
        mesh.x_label_formatter(label).y_label_formatter(&|&seconds| Metric::P99.show(seconds)).draw()?;
        for (index, (side, line)) in sides.iter().zip(&lines).enumerate().filter(|(_, (_, line))| !line.is_empty()) {
            let variant = sides[..index].iter().filter(|earlier| earlier.product == side.product).count();
            let style = colour(side.product, variant).stroke_width(2);
            let series =
                chart.draw_series(LineSeries::new(line.clone(), style).point_size(u32::from(line.len() < 16) * 3))?;
            series.label(&side.side).legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperLeft).label_font(FONT).background_style(WHITE.mix(0.8)).draw()?;
        area.present()?;
    }
    Ok(Some(svg))
}
