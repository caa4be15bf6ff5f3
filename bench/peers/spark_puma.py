"""Five PUMA jobs on PySpark's DataFrames, in local mode. Usage: spark_puma.py JOB IN OUT [PATTERN]"""

import os
import sys

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f

job, source, target, *pattern = sys.argv[1:]
cores = len(os.sched_getaffinity(0))
builder = SparkSession.builder.master(f"local[{cores}]").config("spark.driver.memory", "12g")
builder = builder.config("spark.driver.host", "127.0.0.1").config("spark.local.dir", os.getcwd())
spark = builder.config("spark.sql.shuffle.partitions", 4 * cores).config("spark.ui.enabled", "false").getOrCreate()
lines = spark.read.text(source)
word = f.explode(f.split("value", " ")).alias("key")


def table(frame: DataFrame) -> DataFrame:
    return frame.select(f.concat_ws("\t", *frame.columns))


if job == "word-count":
    result = table(lines.select(word).where("key != ''").groupBy("key").count().orderBy("key"))
elif job == "inverted-index":
    pairs = lines.select(word, f.col("_metadata.file_name").alias("document")).where("key != ''")
    result = table(pairs.distinct().orderBy("key", "document"))
elif job == "grep":
    found = lines.select(f.explode(f.regexp_extract_all("value", f.lit(pattern[0]), 0)).alias("key"))
    result = table(found.groupBy("key").count().orderBy(f.desc("count"), "key").select("count", "key"))
elif job == "histogram-ratings":
    reviews = lines.select(f.explode(f.split("value", ",")).alias("review"))
    result = table(reviews.groupBy(f.substring("review", -1, 1).alias("key")).count().orderBy("key"))
else:
    result = lines.orderBy("value")
result.write.option("lineSep", "\r\n" if job == "tera-sort" else "\n").text(target)
