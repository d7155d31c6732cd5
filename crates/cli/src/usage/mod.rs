//! `kubeocean usage`: adds up the daily records of a computing cluster's syncers, or of a worker's guards.

mod csv;
mod gaps;
pub mod report;
mod text;

use anyhow::{bail, ensure};
use jiff::{Timestamp, civil::Date};
use kube::{Resource, ResourceExt, api::ListParams};
use kubeocean_api::{ClusterBinding, GuardState, GuardUsageRecord, UsageRecord};
use kubeocean_leasing::schedule::read_date;
use kubeocean_runtime::Object;
use kubeocean_usage::date_of;

use self::{
    gaps::Counter,
    report::{Direction, Period, Report},
};
use crate::{
    cluster::{Cluster, Target, is_forbidden},
    output::{self, Output},
};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The first day, in UTC, such as 2027-01-01 [default: the start of the month of --to]
    #[arg(long, value_name = "DATE", value_parser = date)]
    from: Option<Date>,
    /// The last day, which is included [default: today]
    #[arg(long, value_name = "DATE", value_parser = date)]
    to: Option<Date>,
    /// Print data instead of a table
    #[arg(short, long, value_name = "FORMAT", ignore_case = true)]
    output: Option<Format>,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Csv,
    Json,
    Yaml,
}

fn date(text: &str) -> Result<Date, String> {
    read_date(text).map_err(|complaint| format!("it {complaint}"))
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let now = Timestamp::now();
    let to = options.to.unwrap_or(date_of(now));
    let from = options.from.unwrap_or(to.first_of_month());
    ensure!(from <= to, "--from {from} is after the last day, {to}");

    let cluster = options.target.connect().await?;
    let (borrowed, lent) = futures::join!(records::<UsageRecord>(&cluster), records::<GuardUsageRecord>(&cluster));
    // A cluster can lend and borrow at once, and a user may be allowed to see only one side.
    let (borrowed, lent) = match (borrowed, lent) {
        (Err(error), Ok(Some(lent))) if is_forbidden(&error) && !lent.is_empty() => (None, Some(lent)),
        (Ok(Some(borrowed)), Err(error)) if is_forbidden(&error) && !borrowed.is_empty() => (Some(borrowed), None),
        (borrowed, lent) => (borrowed?, lent?),
    };
    let counters = match counters(&cluster, borrowed.is_some(), lent.is_some()).await {
        Err(error) if is_forbidden(&error) => None,
        counters => Some(counters?),
    };
    match (&borrowed, &lent) {
        (None, None) => bail!("{} keeps no usage records: install or upgrade kubeocean there", cluster.server),
        (None, Some(lent)) if lent.is_empty() && counters.as_ref().is_some_and(Vec::is_empty) => bail!(
            "the worker at {} has no usage records, which only a guard writes there: run this command against the computing \
             cluster, and set the worker chart's guard.enabled to count here from today on",
            cluster.server
        ),
        _ => {}
    }
    let sides = [(Direction::Borrowed, borrowed), (Direction::Lent, lent)];
    let records = sides.into_iter().flat_map(|(side, records)| records.into_iter().flatten().map(move |it| (side, it)));
    let report = Report::of(records, counters.as_deref(), Period { from, to }, now);

    let data = |format| Output::of(format).print(&report, || text::render(&report));
    match options.output {
        Some(Format::Csv) => output::say(&csv::render(&report)?),
        Some(Format::Json) => data(Some(output::Format::Json))?,
        Some(Format::Yaml) => data(Some(output::Format::Yaml))?,
        None => data(None)?,
    }
    report.notes.iter().for_each(|note| output::progress(&format!("Note: {note}")));
    ensure!(report.unreadable.is_empty(), "the totals lack the records {}", output::some_of(&report.unreadable));
    Ok(())
}

/// The bindings and the guards that exist now, of the sides whose records were read.
async fn counters(cluster: &Cluster, borrows: bool, lends: bool) -> anyhow::Result<Vec<Counter>> {
    let bindings = if borrows { cluster.list::<ClusterBinding>("", "").await? } else { Vec::new() };
    let guards = if lends { cluster.list::<GuardState>("", "").await? } else { Vec::new() };
    let counter = |direction, kind: &str, object: &Object, series| {
        let (name, since) = (format!("{kind} {}", object.name_any()), object.creation_timestamp()?.0);
        Some(Counter { direction, series, name, since })
    };
    let bindings = bindings.iter().filter_map(|it| counter(Direction::Borrowed, "the binding", it, it.uid()?));
    let guards = guards.iter().filter_map(|it| counter(Direction::Lent, "the guard of", it, it.name_any()));
    Ok(bindings.chain(guards).collect())
}

/// `None` if the cluster does not serve that kind.
async fn records<K: Resource<DynamicType = ()>>(cluster: &Cluster) -> anyhow::Result<Option<Vec<Object>>> {
    match cluster.objects::<K>("").list(&ListParams::default()).await {
        Err(error) if error.is_not_found() => Ok(None),
        Err(error) => Err(anyhow::Error::new(error).context(format!("at {}", cluster.server))),
        Ok(records) => Ok(Some(records)),
    }
}
