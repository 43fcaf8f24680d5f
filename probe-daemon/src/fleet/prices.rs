//! What nodes cost by the hour, and how many cores that buys.

use std::collections::HashMap;
use std::path::Path;

use serde_json::Value;

use super::select::Error;
use super::sheet::{Row, Sheet};
use super::{hosts, text};
use crate::events::Subscriber;

pub(crate) const PRICE: &str = "price_per_hour";
const COLUMNS: [&str; 3] = ["node", PRICE, "cores"];
const CURRENCIES: [char; 5] = ['$', '€', '£', '¥', '₹'];
const PRICES: std::ops::RangeInclusive<f64> = 0.0..=1e12;
const SECONDS_PER_HOUR: f64 = 3600.0;

/// By the nodes' names, without any user's.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Prices {
    per_hour: HashMap<String, f64>,
    cores: HashMap<String, u32>,
    /// The sign that the prices were written with.
    currency: Option<char>,
}

fn host(node: &str) -> &str {
    node.rsplit('@').next().unwrap_or(node)
}

pub(crate) fn cost(per_hour: f64, seconds: f64) -> f64 {
    per_hour * seconds / SECONDS_PER_HOUR
}

impl Prices {
    /// Reads CSV in which each row names a node, or a list of them such as `node[01-16]`.
    pub fn read(path: &Path, events: &dyn Subscriber) -> Result<Self, Error> {
        let text = text::read(path).map_err(|error| error.to_string());
        let prices = text.and_then(|text| Self::from_csv(&text, events));
        prices.map_err(|cause| Error::File { path: path.into(), cause })
    }

    fn from_csv(text: &str, events: &dyn Subscriber) -> Result<Self, String> {
        let sheet = Sheet::find(text, &COLUMNS[..2])
            .ok_or("it is not CSV with the columns node and price_per_hour")?;
        sheet.unknown_columns(&COLUMNS, &[]).into_iter().for_each(|words| events.notice(words));
        let mut prices = Self::default();
        sheet.each_row(|row| {
            let nodes = hosts::expand(row.node()?).map_err(|error| error.to_string())?;
            nodes.iter().try_for_each(|node| prices.add_row(node.host(), row))
        })?;
        Ok(prices)
    }

    /// Takes the price and the cores that `row` has for `node`, if it has them.
    pub(super) fn add_row(&mut self, node: &str, row: &Row) -> Result<(), String> {
        self.cores.extend(row.count("cores")?.map(|cores| (node.into(), cores)));
        let Some(cell) = row.text(PRICE) else { return Ok(()) };
        let number = cell.trim_matches(CURRENCIES).trim().parse().ok();
        let price = number.filter(|price| PRICES.contains(price)).ok_or_else(|| {
            format!("{PRICE} is {cell:?}; write a plain number from 0, such as 0.35")
        })?;
        if let Some(sign) = cell.chars().find(|sign| CURRENCIES.contains(sign))
            && let Some(other) = self.currency.replace(sign).filter(|&other| other != sign)
        {
            return Err(format!(
                "its price is in {sign} and another is in {other}; use one currency"
            ));
        }
        match self.per_hour.insert(node.into(), price) {
            Some(other) if other != price => Err(format!("{node} has two prices; keep one")),
            _ => Ok(()),
        }
    }

    /// Those in the output of `probe survey --json`.
    pub fn in_survey(document: &str) -> Self {
        let survey: Value = serde_json::from_str(document).unwrap_or_default();
        let rankings = survey["probes"].as_array().into_iter().flatten();
        let mut prices = Self::default();
        for node in rankings.filter_map(|ranking| ranking["nodes"].as_array()).flatten() {
            let name = host(node["node"].as_str().unwrap_or_default());
            let price = node[PRICE].as_f64().filter(|price| PRICES.contains(price));
            prices.per_hour.extend(price.map(|price| (name.into(), price)));
            let cores = node["cores"].as_u64().and_then(|cores| cores.try_into().ok());
            prices.set_cores(name, cores.unwrap_or(0));
        }
        prices
    }

    /// 0 stands for an unknown number.
    pub fn set_cores(&mut self, node: &str, cores: u32) {
        self.cores.extend((cores > 0).then(|| (host(node).into(), cores)));
    }

    /// Adds `others`, which take precedence. Prices in another currency replace all of these.
    pub fn overlay(&mut self, others: Self) {
        if self.currency.zip(others.currency).is_some_and(|(own, other)| own != other) {
            self.per_hour.clear();
        }
        self.per_hour.extend(others.per_hour);
        self.cores.extend(others.cores);
        self.currency = others.currency.or(self.currency);
    }

    pub fn is_empty(&self) -> bool {
        self.per_hour.is_empty()
    }

    pub fn per_hour(&self, node: &str) -> Option<f64> {
        self.per_hour.get(host(node)).copied()
    }

    pub fn cores(&self, node: &str) -> Option<u32> {
        self.cores.get(host(node)).copied()
    }

    /// What it costs to have `node` for so long.
    pub fn cost(&self, node: &str, seconds: f64) -> Option<f64> {
        self.per_hour(node).map(|price| cost(price, seconds))
    }

    /// "$12.50", or "0.00417": to the hundredth, and to at least three digits.
    pub fn money(&self, amount: f64) -> String {
        let decimals =
            if amount > 0.0 { (2.0 - amount.log10().floor()).clamp(2.0, 12.0) } else { 2.0 };
        let sign = self.currency.map(String::from).unwrap_or_default();
        format!("{sign}{amount:.*}", decimals as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::Silent;

    #[test]
    fn prices_read_the_same_however_they_are_saved() {
        let clean = "node,price_per_hour,cores\nn1,$0.5,8\nn2,$0.5,8\nown,0,\n";
        let clean = Prices::from_csv(clean, &Silent).unwrap();
        assert_eq!((clean.cost("me@n2", 7200.0), clean.cores("n1")), (Some(1.0), Some(8)));
        assert_eq!(
            [12.5, 0.004_166, 0.0].map(|it| clean.money(it)),
            ["$12.50", "$0.00417", "$0.00"]
        );
        let saved = "Our prices\n\nCores;Node;Price per hour\n8.0;n[1-2];0.50 $\n;;\n;own;$ 0\n";
        assert_eq!(Prices::from_csv(saved, &Silent).unwrap(), clean);
    }

    #[test]
    fn an_ambiguous_price_is_refused_by_its_line() {
        for (rows, complaint) in [
            ("a;0,5", "line 2: price_per_hour is \"0,5\""),
            ("a;-1", "a plain number from 0"),
            ("a;NaN", "a plain number from 0"),
            ("a;$1\nb;1 €", "line 3: its price is in € and another is in $"),
            ("n[1-3];1\nn2;2", "line 3: n2 has two prices"),
        ] {
            let error =
                Prices::from_csv(&format!("node;price_per_hour\n{rows}"), &Silent).unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
