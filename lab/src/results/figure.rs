//! What a plot shows: panels, series and points, gathered from the stored runs.

use std::collections::{BTreeMap, BTreeSet};

use marla_common::text::{counted, grouped};

use super::findings::Findings;
use crate::experiment::plot::{Plot, SPEEDS, Style};
use crate::experiment::setting::Setting;
use crate::measures::{self, EFFICIENCY, SECONDS, SPEEDUP};
use crate::statistics::Summary;

const PANELS_ON_A_PAGE: usize = 12;
const MOST_MOMENTS: usize = 40;

pub struct Figure {
    pub title: String,
    /// How the figures were made.
    pub method: String,
    pub style: Style,
    pub x_title: String,
    pub measure_title: String,
    pub has_log_x: bool,
    pub has_log_measure: bool,
    pub ticks: Vec<(f64, String)>,
    pub series_title: String,
    pub series: Vec<String>,
    pub panels: Vec<Panel>,
}

pub struct Panel {
    pub title: String,
    /// In the order of the figure's series.
    pub series: Vec<Vec<Point>>,
}

pub struct Point {
    pub x: f64,
    /// `None` if no run has given a value.
    pub y: Option<Summary>,
    pub ideal: Option<f64>,
    pub has_failures: bool,
}

/// The axes that a panel holds fixed, each with its choice.
type PanelChoices = Vec<(usize, usize)>;

struct FigureBuilder<'a> {
    findings: &'a Findings<'a>,
    plot: &'a Plot,
}

impl FigureBuilder<'_> {
    fn shown(&self, axis: usize) -> Vec<usize> {
        let only = self.plot.only.iter().find(|&&(other, _)| other == axis);
        let all = || (0..self.findings.experiment.axes[axis].choices.len()).collect();
        only.map_or_else(all, |(_, kept)| kept.clone())
    }

    fn title(&self, axis: usize) -> String {
        self.findings.experiment.axes[axis].title.clone()
    }

    fn label(&self, axis: usize, choice: usize) -> String {
        let label = &self.findings.experiment.axes[axis].choices[choice].label;
        let count = label.parse().ok().filter(|count: &u64| *count >= 10_000 && count.to_string() == *label);
        count.map_or_else(|| label.clone(), grouped)
    }

    fn describe(&self, choices: &[(usize, usize)], separator: &str) -> String {
        let named =
            |&(axis, choice): &(usize, usize)| format!("{} = {}", self.title(axis), self.label(axis, choice));
        choices.iter().map(named).collect::<Vec<_>>().join(separator)
    }

    /// Each series' choice on its axis, its measure, and its name.
    fn series(&self) -> Vec<(Option<usize>, &str, String)> {
        let Plot { series, measures, speedup_over, .. } = self.plot;
        let Some(axis) = *series else {
            return measures.iter().map(|name| (None, name.as_str(), measures::title(name))).collect();
        };
        let others = self.shown(axis).into_iter().filter(|&choice| Some(choice) != *speedup_over);
        others.map(|choice| (Some(choice), measures[0].as_str(), self.label(axis, choice))).collect()
    }

    fn values(&self, setting: &Setting, measure: &str) -> Option<Summary> {
        let Some(over) = self.plot.series.zip(self.plot.speedup_over) else {
            return self.findings.summary(setting, measure);
        };
        let other = self.findings.experiment.setting_like(setting, &[over])?;
        let ratios =
            self.findings.runs(setting).into_iter().filter_map(|run| self.findings.times_as_fast(run, other));
        Summary::of(ratios.map(|ratio| 100.0 * (ratio - 1.0)).filter(|speedup| speedup.is_finite()))
    }

    /// A time has an ideal only where the plot shows it growing or shrinking from the baseline.
    fn has_ideal(&self, measure: &str) -> bool {
        let is_along_baseline =
            self.findings.experiment.baseline.iter().any(|&(axis, _)| Some(axis) == self.plot.x);
        self.plot.style != Style::HeatMap
            && self.plot.speedup_over.is_none()
            && (measure != SECONDS || is_along_baseline)
    }

    fn over_settings(&self, settings: &[&Setting], x_of: &BTreeMap<usize, f64>) -> Vec<Vec<Point>> {
        let line = |(choice, measure, _): (Option<usize>, &str, String)| {
            let own = settings
                .iter()
                .filter(|setting| self.plot.series.map(|axis| setting.choices[axis]) == choice);
            let points = own.map(|setting| Point {
                x: self.plot.x.map_or(0.0, |axis| x_of[&setting.choices[axis]]),
                y: self.values(setting, measure),
                ideal: self.has_ideal(measure).then(|| self.findings.ideal(setting, measure)).flatten(),
                has_failures: self.findings.runs(setting).iter().any(|run| run.error.is_some()),
            });
            let mut points: Vec<_> = points.collect();
            points.sort_by(|a, b| a.x.total_cmp(&b.x));
            points
        };
        self.series().into_iter().map(line).collect()
    }

    /// The watched speeds at each moment, until the shortest repeat ends.
    fn over_time(&self, setting: &Setting) -> Vec<Vec<Point>> {
        let mut runs = self.findings.runs(setting);
        runs.retain(|run| !run.speeds.is_empty());
        let seconds = runs.iter().map(|run| run.speeds.len()).min().unwrap_or(0);
        let line = |kind: usize| {
            let point = |second: usize| Point {
                x: second as f64,
                y: Summary::of(runs.iter().map(|run| run.speeds[second][kind])),
                ideal: None,
                has_failures: false,
            };
            (0..seconds).step_by(seconds.div_ceil(MOST_MOMENTS).max(1)).map(point).collect()
        };
        (0..measures::SPEEDS.len()).map(line).collect()
    }

    fn measure_title(&self) -> String {
        match (self.plot.series.zip(self.plot.speedup_over), &self.plot.measures[..]) {
            (Some((axis, choice)), _) => format!("speedup over {} (%)", self.label(axis, choice)),
            (None, [measure]) => measures::title(measure),
            (None, all) if all.iter().all(|measure| measure.ends_with("_percent")) => "share (%)".into(),
            _ => "value (units in the legend)".into(),
        }
    }

    fn method(&self, settings: &[&Setting], panels: &[Panel]) -> String {
        let runs: Vec<_> = settings.iter().flat_map(|setting| self.findings.runs(setting)).collect();
        let modes: BTreeSet<_> = runs.iter().map(|run| run.mode.name()).collect();
        let summaries = || panels.iter().flat_map(Panel::points).filter_map(|point| point.y.as_ref());
        let counts = || summaries().map(|summary| summary.count as u64);
        let intervals = match self.plot.style {
            Style::HeatMap => "± their 95% confidence intervals where those are notable and fit",
            _ => "with 95% confidence intervals",
        };
        let spread = match (counts().min().unwrap_or(1), counts().max().unwrap_or(1)) {
            (_, 1) => "one run each, so no intervals".to_owned(),
            (least, most) if least == most => format!("means of {most} runs, {intervals}"),
            (least, most) => format!("means of {least} to {most} runs, {intervals}"),
        };
        let mut parts = vec![Vec::from_iter(modes).join(" and "), spread];
        let is_compared =
            self.plot.measures.iter().any(|measure| [SPEEDUP, EFFICIENCY].contains(&measure.as_str()));
        if is_compared || panels.iter().flat_map(Panel::points).any(|point| point.ideal.is_some()) {
            parts
                .push(format!("the baseline is {}", self.describe(&self.findings.experiment.baseline, ", ")));
            if settings
                .iter()
                .any(|setting| self.findings.work_ratio(setting).is_some_and(|ratio| ratio != 1.0))
            {
                parts.push("scaled for the amount of work".into());
            }
        }
        let failed = runs.iter().filter(|run| run.error.is_some()).count() as u64;
        parts.extend((failed > 0).then(|| format!("{} failed", counted(failed, "run"))));
        if self.plot.has_log_measure && summaries().any(|summary| summary.mean <= 0.0) {
            parts.push("the logarithmic scale has no place for 0 or less".into());
        }
        parts.join("; ")
    }

    fn figure(&self, page: &[(PanelChoices, Vec<&Setting>)]) -> Figure {
        let plot = self.plot;
        let shown = plot.x.map(|axis| self.shown(axis)).unwrap_or_default();
        let position =
            |place: usize, choice: usize| plot.x_numbers.as_ref().map_or(place as f64, |all| all[choice]);
        let x_of: BTreeMap<_, _> =
            (0..).zip(shown).map(|(place, choice)| (choice, position(place, choice))).collect();
        let is_over_time = plot.measures == [SPEEDS];
        let panel = |(choices, settings): &(PanelChoices, Vec<&Setting>)| Panel {
            title: self.describe(choices, "; "),
            series: if is_over_time {
                self.over_time(settings[0])
            } else {
                self.over_settings(settings, &x_of)
            },
        };
        let panels: Vec<_> = page.iter().map(panel).collect();
        let settings: Vec<_> = page.iter().flat_map(|(_, settings)| settings).copied().collect();
        let tick = |axis| x_of.iter().map(move |(&choice, &x)| (x, self.label(axis, choice)));
        let mut ticks = plot.x.map_or(vec![(0.0, String::new())], |axis| tick(axis).collect());
        ticks.sort_by(|a, b| a.0.total_cmp(&b.0));
        let figure = Figure {
            title: plot.title.clone().unwrap_or_else(|| self.findings.experiment.title.clone()),
            method: self.method(&settings, &panels),
            style: plot.style,
            x_title: plot.x.map_or("the one setting".into(), |axis| self.title(axis)),
            measure_title: self.measure_title(),
            has_log_x: plot.has_log_x,
            has_log_measure: plot.has_log_measure,
            ticks,
            series_title: plot.series.map(|axis| self.title(axis)).unwrap_or_default(),
            series: self.series().into_iter().map(|(.., name)| name).collect(),
            panels,
        };
        match settings.iter().find_map(|setting| setting.watch.as_ref()).filter(|_| is_over_time) {
            Some(classes) => figure.over_time(classes),
            None => figure,
        }
    }
}

impl Panel {
    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.series.iter().flatten()
    }
}

impl Figure {
    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.panels.iter().flat_map(Panel::points)
    }

    pub fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.points().filter_map(|point| point.y.as_ref())
    }

    fn over_time(self, [first, second]: &[String; 2]) -> Self {
        let end = self.points().map(|point| point.x as usize).max().unwrap_or(0);
        let step = [1, 2, 5, 10, 20, 50, 100, 200].into_iter().find(|step| end / step < 10).unwrap_or(500);
        Self {
            x_title: "time since the first task (s)".into(),
            measure_title: format!("speed of {first} / {second} (ratio)"),
            ticks: (0..=end.max(1)).step_by(step).map(|second| (second as f64, second.to_string())).collect(),
            style: Style::Lines,
            series: measures::SPEEDS.map(str::to_owned).into(),
            ..self
        }
    }
}

/// Pages with nothing to show are left out.
pub fn pages(findings: &Findings, plot: &Plot) -> Vec<Figure> {
    let is_shown =
        |setting: &&Setting| plot.only.iter().all(|(axis, kept)| kept.contains(&setting.choices[*axis]));
    let mut panels: BTreeMap<PanelChoices, Vec<&Setting>> = BTreeMap::new();
    for setting in findings.experiment.settings.iter().filter(is_shown) {
        let others = setting.choices.iter().copied().enumerate();
        let others = others.filter(|&(axis, _)| ![plot.x, plot.series].contains(&Some(axis)));
        panels.entry(others.collect()).or_default().push(setting);
    }
    let (builder, panels) = (FigureBuilder { findings, plot }, Vec::from_iter(panels));
    let pages = panels.chunks(PANELS_ON_A_PAGE).map(|page| builder.figure(page));
    pages.filter(|figure| figure.summaries().next().is_some()).collect()
}
