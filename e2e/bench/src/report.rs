//! The figures, each beside its baseline.

use std::{fmt, path::Path};

use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Report {
    figures: Vec<Figure>,
}

#[derive(Serialize)]
struct Figure {
    name: String,
    unit: &'static str,
    value: f64,
    baseline: Option<f64>,
    /// The target: the most that the value may be.
    most: Option<f64>,
}

impl Report {
    pub fn note(&mut self, name: &str, value: f64, unit: &'static str) {
        self.add(Figure { name: name.to_owned(), unit, value, baseline: None, most: None });
    }

    pub fn at_most(&mut self, name: &str, value: f64, unit: &'static str, most: f64) {
        self.add(Figure { name: name.to_owned(), unit, value, baseline: None, most: Some(most) });
    }

    /// The target is `factor` times the baseline.
    pub fn against(&mut self, name: &str, value: f64, unit: &'static str, baseline: f64, factor: f64) {
        self.beside(name, value, unit, baseline, Some(baseline * factor));
    }

    pub fn beside(&mut self, name: &str, value: f64, unit: &'static str, baseline: f64, most: Option<f64>) {
        self.add(Figure { name: name.to_owned(), unit, value, baseline: Some(baseline), most });
    }

    fn add(&mut self, figure: Figure) {
        eprintln!("    {figure}");
        self.figures.push(figure);
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [baseline, most] =
            [self.baseline, self.most].map(|number| number.map(|number| format!("{number:.2}")).unwrap_or_default());
        let verdict = self.most.map_or("", |most| if self.value <= most { "met" } else { "MISSED" });
        write!(out, "{:<52}{:>10.2} {:<6}{baseline:>10}{most:>10}  {verdict}", self.name, self.value, self.unit)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{:<52}{:>10} {:<6}{:>10}{:>10}", "FIGURE", "MEASURED", "", "BASELINE", "AT MOST")?;
        self.figures.iter().try_for_each(|figure| writeln!(out, "{figure}"))
    }
}

/// A figure of an earlier run.
pub fn recorded(json: &Path, name: &str) -> f64 {
    let report: serde_json::Value = serde_json::from_slice(&std::fs::read(json).unwrap()).unwrap();
    let figure = report["figures"].as_array().unwrap().iter().find(|figure| figure["name"] == name).unwrap();
    figure["value"].as_f64().unwrap()
}

pub fn progress(step: &str) {
    eprintln!("==> {step}");
}

/// A percentile, by the nearest-rank method.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_and_verdicts() {
        let samples: Vec<_> = (1..=200).rev().map(f64::from).collect();
        assert_eq!([50, 99, 100].map(|percent| percentile(&samples, percent)), [100.0, 198.0, 200.0]);
        let mut report = Report::default();
        report.against("slow", 6.1, "ms", 1.0, 6.0);
        report.against("quick", 6.0, "ms", 1.0, 6.0);
        let verdicts: Vec<_> = report.to_string().lines().map(|line| line.ends_with("MISSED")).collect();
        assert_eq!(verdicts, [false, true, false]);
    }
}
