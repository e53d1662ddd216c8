max_duration: 0.12
seed: 5
by: examples
sources:
  en: {store: store, where: "language = 'en'", weight: 2}
  de: {store: store, where: "language = 'de'", weight: 1}
