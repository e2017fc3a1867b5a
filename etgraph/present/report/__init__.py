"""The HTML report. Python writes its words and tables; `report.js` draws its charts with Plotly."""
