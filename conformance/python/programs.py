"""DataFrame programs, one a line, which run both on Spark and as a pipeline. `record.py` keeps Spark's answers."""

import datetime
import decimal
import json

PRELUDE = '''
import datetime
from decimal import Decimal
from pyspark.sql import Row, Window, functions as F
from pyspark.sql.functions import col, expr, lit, when
from pyspark.sql.types import *

def inputs():
    sales = spark.sql("""SELECT * FROM VALUES
        (1, 'Lyon', 12.5D, 2, TIMESTAMP '2025-03-03 09:12:00', ' a,b ', 7, array(3, 1, 2), named_struct('x', 1, 'Y', 'p')),
        (2, 'Lyon', NULL, 5, TIMESTAMP '2025-03-04 23:00:01', 'C', 8, array(4), named_struct('x', 2, 'Y', 'q')),
        (3, 'Nice', 4D, NULL, TIMESTAMP '2025-12-31 10:00:00', NULL, 7, CAST(NULL AS array<int>), named_struct('x', 3, 'Y', 'r')),
        (4, NULL, 8.25D, 5, TIMESTAMP '2025-03-03 18:30:00', 'a1b22', 9, array(5, 5), named_struct('x', 4, 'Y', 's'))
        AS t (id, store, total, n, at, note, userId, items, s)""")
    stores = spark.sql("SELECT * FROM VALUES (1, 'Lyon', 'east'), (9, 'Metz', 'north'), (3, 'Nice', NULL) AS t (id, store, regionName)")
    return sales, stores
'''

PROGRAMS = r"""
a
a.select("id", col("total") * 1.1, a.n + 1).toDF("id", "Gross", "more")
a.select("*", (col("id") / 2).alias("halfId")).drop("items", "s", "missing")
a.selectExpr("id", "n * 2 AS twiceN", "upper(store) AS `the store`").toDF("a", "b", "c")
a.withColumn("id", col("id") + 10).withColumn("copy", col("id")).where("id > 11").select("id", "copy", "userId")
a.withColumns({"id": col("n"), "n": col("id")}).select("id", "n")
a.withColumnRenamed("userId", "Who").withColumnRenamed("missing", "x").select("Who", "id")
a.select("id", "n").orderBy(col("id").desc()).limit(2).withColumnRenamed("id", "k").where("k > 3")
a.select("id", "n").orderBy("n").withColumnsRenamed({"n": "m"})
a.filter((col("n") > 2) | col("total").isNull()).filter(~col("store").isin("Nice", "Metz")).select("id")
a[a.n.between(2, 4)][["id", "note"]]
a.select("id", ((col("id") > 1) == (col("n") > 2)).alias("p"), (col("n") > 2).isNull().alias("q"), (expr("id + n") * 2).alias("r"))
a.select("id", (~(col("id") > 1) == lit(False)).alias("p"), (-col("id") % 3).alias("q"), (col("id") ** 2).alias("r"), (10 - col("id")).alias("u"))
a.select("id", when(col("n") > 2, "many").when(col("n") > 0, "few").otherwise("none").alias("v"), col("store").eqNullSafe(None).alias("w"))
a.select("id", col("note").like("%b%").alias("p"), col("note").rlike(r"\d{2}").alias("q"), col("store").startswith("L").alias("r"), col("store").contains("ic").alias("t"), col("store").substr(2, 2).alias("u"))
a.select(lit(1.5).alias("f"), lit(Decimal("1.50")).alias("d"), lit("it's \\ ${x} :y").alias("s"), lit(datetime.date(2024, 2, 29)).alias("day"), lit(True).alias("b"), lit(None).cast("int").alias("z")).limit(1)
a.select("id", col("total").cast("int").alias("p"), col("id").cast(StringType()).alias("q"), col("total").cast(DecimalType(6, 1)).alias("r"), col("at").cast("date").alias("u"), col("at").cast("long").alias("v"))
a.select("id", col("s.x"), col("s")["Y"].alias("y"), a.s.x.alias("again"), col("items")[0].alias("first"))
a.select("s.*")
a.select("id", F.round(F.exp("id"), 3).alias("e"))
a.select("id", F.to_json(F.struct("userId", col("n").alias("howMany"))).alias("j"))
a.select("id", F.explode("items").alias("item"))
a.select("id", F.explode_outer("items").alias("item")).where("item IS NULL OR item > 3")
a.select("id", F.posexplode("items").alias("place", "item"))
a.withColumn("item", F.explode("items")).groupBy("item").count()
a.where("items IS NOT NULL").select("id", F.size("items").alias("p"), F.array_contains("items", 5).alias("q"), F.sort_array("items").alias("r"), F.element_at("items", 1).alias("u"), F.transform("items", lambda x: x + 1).alias("v"), F.filter("items", lambda x: x > 2).alias("w"))
a.select("id", F.array("id", "n").alias("p"), F.create_map(lit("k"), "id").alias("q"), F.create_map(lit("k"), "id")["k"].alias("r"))
a.select("id", F.upper("store").alias("p"), F.trim("note").alias("q"), F.length("note").alias("r"), F.concat_ws("-", "store", "note").alias("t"), F.concat("store", lit("!")).alias("u"), F.initcap("note").alias("v"), F.lpad("store", 6, "*").alias("w"))
a.select("id", F.split("note", ",").alias("p"), F.regexp_replace("note", r"\d+", "#").alias("q"), F.regexp_extract("note", r"([a-z])(\d)", 2).alias("r"), F.substring("store", 2, 2).alias("t"), F.instr("store", "o").alias("u"), F.md5("store").alias("v"), F.sha2("store", 256).alias("w"))
a.select("id", F.coalesce("total", lit(0.0)).alias("p"), F.round("total", 1).alias("q"), F.greatest("id", "n").alias("r"), F.abs(-col("id")).alias("t"), F.floor("total").alias("u"), F.sqrt("id").alias("v"), F.log("id").alias("w"), F.ceil("total").alias("x"))
a.select("id", F.year("at").alias("p"), F.month("at").alias("q"), F.dayofweek("at").alias("r"), F.hour("at").alias("t"), F.to_date("at").alias("u"), F.date_trunc("month", "at").alias("v"), F.weekofyear("at").alias("w"), F.dayofmonth("at").alias("x"), F.minute("at").alias("y"))
a.select("id", F.date_format("at", "EEE d MMM yyyy 'at' h:mm a").alias("p"), F.to_timestamp(lit("03/04/2025 7:05"), "dd/MM/yyyy H:mm").alias("q"), F.to_date(lit("2025.1.2"), "yyyy.M.d").alias("r"), F.unix_timestamp("at").alias("t"), F.from_unixtime("id").alias("u"), expr("date_format(at, 'yy-D')").alias("v"))
a.select("id", F.date_add(F.to_date("at"), 30).alias("p"), F.date_sub(F.to_date("at"), 3).alias("q"), F.datediff(F.to_date("at"), lit("2025-01-01")).alias("r"), F.add_months(F.to_date("at"), 2).alias("t"), F.last_day("at").alias("u"), F.trunc(F.to_date("at"), "year").alias("v"), (col("at") + expr("INTERVAL 2 HOURS")).alias("w"))
a.select("id", F.from_json(lit('{"userId": 1, "b": ["x"]}'), StructType([StructField("userId", LongType())]).add("b", ArrayType(StringType()))).alias("p"), F.from_json(lit('{"k": 2}'), "k INT").getField("k").alias("q"), F.get_json_object(lit('{"k": [7]}'), "$.k[0]").alias("r"))
a.groupBy("store").agg(F.sum("total").alias("sumTotal"), F.avg("n").alias("q"), F.count("*").alias("r"), F.countDistinct("userId").alias("t"), F.max("at").alias("u"), F.count("total").alias("v"))
a.groupBy("store").count().where(col("count") > 1)
a.groupBy(F.year("at").alias("y"), "userId").agg(F.sort_array(F.collect_list("id")).alias("ids"), F.sum(when(col("n") > 2, 1).otherwise(0)).alias("q"), F.max_by("id", "at").alias("r"))
a.agg(F.min("total").alias("p"), F.stddev("total").alias("q"), F.sum("id").alias("r"))
a.groupBy("store").agg({"total": "max"}).withColumnRenamed("max(total)", "most")
a.groupBy("store").sum("n").toDF("store", "n")
a.groupBy("store", F.window("at", "1 day")).agg(F.count("*").alias("n")).select("store", "window.start", "n")
a.groupBy(col("store"), F.window("at", "1 day").alias("day")).agg(F.avg("total").alias("mean")).select("store", col("day.end").alias("e"), "mean")
a.rollup("store", "userId").agg(F.sum("id").alias("p"))
a.cube("store", "userId").agg(F.sum("id").alias("p"))
a.select("store").distinct()
a.select("userId").dropDuplicates(["userId"])
a.select("store", "userId").dropDuplicates().groupBy("userId").count()
a.select("id", F.row_number().over(Window.partitionBy("store").orderBy(F.desc("at"))).alias("p"), F.lag("id").over(Window.orderBy("n", "id")).alias("q"), F.sum("id").over(Window.orderBy("id").rowsBetween(Window.unboundedPreceding, Window.currentRow)).alias("r"), F.avg("id").over(Window.orderBy("id").rowsBetween(-1, 1)).alias("t"))
a.withColumn("place", F.rank().over(Window.orderBy(col("n").desc()))).where("place = 1").select("id")
a.withColumn("t", F.sum("id").over(Window.partitionBy("userId"))).where("id < 3").select("id", "t")
a.join(b.drop("id"), "store").select("store", "id", "regionName")
a.select("id", "store").join(b.drop("id"), ["store"], "left")
a.select("store", "n").join(b.drop("id"), "store", "full")
a.select("store", "n").join(b.drop("id"), "store", "right")
a.select("id", "store", "n").join(b, ["id", "store"], "left_anti")
a.join(b, a.store == b.store, "left_semi").select("id")
a.join(b, a.store == b.store, "right").select(a.id.alias("p"), b.id.alias("q"), b.store)
a.select("id", "store").join(b, a.store == b.store, "left").drop(b.store).drop(b.id)
a.alias("l").join(a.alias("r"), col("l.id") + 1 == col("r.id")).select(col("l.id").alias("p"), col("r.total").alias("q"))
a.alias("l").join(F.broadcast(b).alias("r"), (col("l.store") == col("r.store")) & (col("l.id") > col("r.id"))).select("l.id", "r.regionName")
a.join(b, a.store == b.store).where(b.id == 1).groupBy(b.regionName).agg(F.sum(a.id).alias("p"))
a.select("id", "store").join(a.groupBy("store").agg(F.max("id").alias("top")), "store").join(b.select("store", "regionName"), "store", "left")
a.select("id").crossJoin(b.select("regionName")).where("id = 1")
a.select("id", "store").union(b.select("id", "store")).repartition(3).cache()
a.select("store", "id").unionByName(b, allowMissingColumns=True)
a.select("id", "store").intersect(b.select("id", "store"))
a.select("store").subtract(b.where("id = 3").select("store"))
a.select("store").exceptAll(b.select("store"))
a.select("id", "store", "total", "n").fillna(0)
a.select("id", "store", "total", "n").na.fill("?").na.fill({"n": 1.9})
a.select("id", "store", "total", "n").dropna()
a.select("id", "store", "total", "n").na.drop(subset=["n", "total"], how="all")
a.select("id", "store", "n").replace("Lyon", "Paris").replace([5, 2], [50, 20], subset=["n"])
a.select("id", "n", "userId").unpivot("id", ["n", "userId"], "what", "value")
a.select([col(name).alias(name.upper()) for name, kind in a.dtypes if kind in ("int", "double")])
a.transform(lambda frame: frame.select([field.name for field in frame.schema if isinstance(field.dataType, StringType)]))
a.join(b.drop("id"), "store", "full").select("store", "regionName")
a.join(b.drop("id"), "store", "right").where("store > 'M'").groupBy("store").count()
a.join(b, "store", "full").select("store", a.id, b.id.alias("other"), b.store.alias("theirs")).fillna("?")
(lambda m: a.join(m, "store").where(a.n == m.n).select(a.id, m.n))(a.groupBy("store").agg(F.max("n").alias("n")))
(lambda m: a.join(m, "id").select("id", m.store))(a.withColumn("store", F.upper("store")))
a.alias("x").join(b.alias("y"), "store", "left").withColumn("m", lit(1)).withColumn("lone", col("y.store").isNull()).select("x.id", "lone")
a.alias("store").join(b.alias("id"), "store").select("regionName")
a.select("id", "store").alias("x").join(b.alias("y"), "store").select("x.*", "y.regionName")
a.join(b, a.store == b.store).withColumn("x", lit(1)).distinct().limit(9).select(a.id, b.regionName)
a.select("id", "store").join(b, a.store == b.store, "right").withColumn("x", lit(1)).drop(a.store, b.id)
a.join(b, a.id + 1 < b.id).select(a.id, b.store).orderBy("store", F.desc("id")).limit(1)
a.select("id").join(b.select("store").where("false"), how="left")
a.select(col("id").cast("string"), col("userId").cast("long")).withColumnRenamed("id", "k")
a.orderBy(F.desc("id")).dropDuplicates(["store"]).select("id")
a.orderBy("id").orderBy(["userId", "id"], ascending=[True, False]).select("store").limit(1)
a.orderBy(F.abs(col("id") - 3)).withColumn("id", -col("id")).select("id").limit(1)
a.select("store").where(a.id > 2)
a.selectExpr("* except (note, items, s, at)")
a.agg(F.sum("n"), F.sum(col("id") + 1), F.count("*"), F.max("userId"))
a.select(F.explode("items"))
a.select(F.posexplode("items"))
a.select("id", F.try_element_at("items", lit(1)).alias("p"), F.array_position("items", 5).alias("q"), F.transform("items", lambda n: n + col("n")).alias("r"), col("id").isin([]).alias("u"))
a.select("id", F.lag("store", 1, "note").over(Window.orderBy("id").orderBy(F.desc("id"))).alias("p"), F.count("*").over(Window.partitionBy(F.to_date("at"))).alias("q"), F.sum("id").over(Window.orderBy(col("at").cast("long")).rangeBetween(-86400, 0)).alias("r"))
a.select("id", "userId").select(F.to_json(F.struct("*")).alias("p"), expr("to_json(struct(userId, id AS myId))").alias("q"))
a.join(b.drop("id"), "store", "left").select("id").where(col("store").isNull() | (col("store") == "Nice"))
a.join(b.drop("id"), "store", "full").select("regionName").where(col("store") == "Metz")
a.join(b.drop("id"), "store").select("id", "regionName").alias("j").select("j.*")
a.select("id", "store").join(b.drop("id"), "store", "left").alias("j").select("j.*")
a.select("id", expr("transform(array(1, 2), ID -> id + 1)[0]").alias("p"))
a.select("id", "n").orderBy(-1).limit(2)
a.groupBy(lit(-1).alias("k")).count()
a.groupBy(lit(2).alias("k"), "store").count()
spark.createDataFrame([{"b": 1, "a": "x"}])
spark.createDataFrame([(1, "a", 0.5), (2, None, 1e20)], "id INT, Name STRING, x DOUBLE")
spark.createDataFrame([Row(k=1, v="x")]).join(spark.range(3), col("k") == col("id"))
spark.sql("SELECT count(*) AS n FROM {t} WHERE id > :low", args={"low": 1}, t=a)
a.select("id").createOrReplaceTempView("few") or spark.sql("select max(id) AS top from few -- the end")
""".strip().splitlines()


def plain(value):
    """A value of either client, as JSON."""
    if hasattr(value, "asDict"):
        value = value.asDict()
    match value:
        case dict():
            return {key: plain(each) for key, each in value.items()}
        case list():
            return [plain(each) for each in value]
        case float():
            return float(f"{value:.12g}")
        case decimal.Decimal():
            return f"decimal {value}"
        case datetime.datetime():
            return value.replace(tzinfo=None).isoformat()
        case datetime.date():
            return value.isoformat()
    return value


def answer(names, rows):
    """Text, in which 1 and 1.0 differ."""
    return [" ".join(names), *sorted(json.dumps(plain(list(row))) for row in rows)]
