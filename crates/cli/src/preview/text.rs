//! Renders a preview as text.

use kubeocean_leasing::{Quantity, schedule::Schedule};

use super::plan::{LentNode, Preview};
use crate::output::{amount, plain, table};

const DAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

pub fn render(preview: &Preview) -> String {
    let schedule = &preview.terms.schedule;
    let local =
        |time: jiff::Timestamp| time.to_zoned(schedule.zone().clone()).strftime("%a %Y-%m-%d %H:%M").to_string();
    let (state, change) = if preview.is_active { ("open", "closes") } else { ("closed", "opens") };
    let next = preview.next_transition.map_or(format!("stays {state}"), |next| format!("{change} {}", local(next)));
    let zone = schedule.zone().iana_name().unwrap_or("UTC");
    let mut text = format!("{} is {state} at {}, and {next} ({zone}).\n", plain(&preview.name), local(preview.at));
    text += &match preview.terms.reclaim_after.map(|period| period.as_secs()) {
        None => "Running pods stay when a window ends.\n".to_owned(),
        Some(0) => "Running pods are evicted when a window ends.\n".to_owned(),
        Some(seconds) => format!("Running pods are evicted {seconds} s after a window ends.\n"),
    };
    text.extend(preview.notes.iter().map(|note| format!("Note: {}.\n", plain(note))));
    text += &format!("\n{}\n", week(schedule));
    text + &match preview.nodes.as_deref() {
        None => "To see each node's lease, add --live, or --nodes and --pods.".to_owned(),
        Some([]) => "It would lend no node.".to_owned(),
        Some(nodes) => {
            table(["NODE", "RESOURCE", "ALLOCATABLE", "OWNER USES", "LEASE", "DECIDED BY"], nodes.iter().flat_map(rows))
        }
    }
}

/// A chart of the week, with one cell for each half hour.
fn week(schedule: &Schedule) -> String {
    let hours: String = (0..24).step_by(3).map(|hour| format!("{hour:<6}")).collect();
    let day = |(day, name): (usize, &&str)| {
        let cell =
            |half_hour: usize| match (0..30).filter(|minute| schedule.includes(day, half_hour * 30 + minute)).count() {
                0 => '·',
                30 => '█',
                _ => '▒',
            };
        format!("{name}  {}\n", (0..48).map(cell).collect::<String>())
    };
    let days: String = DAYS.iter().enumerate().map(day).collect();
    format!("     {}\n{days}     █ open   ▒ partly   · closed\n", hours.trim_end())
}

fn rows(lent: &LentNode) -> Vec<[String; 6]> {
    let name = match &lent.node {
        node if node.cordoned => format!("{} (cordoned)", node.name),
        node => node.name.clone(),
    };
    let row = |(resource, total): (&str, Quantity)| {
        let used = lent.owners_use.get(resource);
        let [allocatable, owners, lease] =
            [total, used, lent.lease.get(resource)].map(|quantity| amount(resource, quantity));
        [name.clone(), resource.to_owned(), allocatable, owners, lease, lent.limits.deciding(resource, total - used)]
    };
    lent.node.allocatable.iter().filter(|(_, total)| *total > Quantity::ZERO).map(row).collect()
}
